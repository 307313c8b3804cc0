"""Results from the jobs that label solutions."""

from collections.abc import Iterator, Mapping, Sequence

from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.labelers.applying import ERROR_RATES
from prm_jax.report.results import Result
from prm_jax.report.trials import Trial

__all__ = ["ERROR_RATES", "error_results"]


def error_results(
    workdir: Workdir, trial: Trial, jobs: Mapping[int, Job], metrics: Sequence[str] = ERROR_RATES
) -> Iterator[Result]:
    """What the jobs that labelled a trial's solutions counted, as far as true labels exist."""
    stored = [workdir.found(job) for job in jobs.values()]
    for metric in metrics:
        yield from trial.count_results(metric, [one.get(metric) for one in stored])
