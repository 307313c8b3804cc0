"""Shows what a run has lost to failed jobs, beside all that it can still report."""

import dataclasses
from collections.abc import Sequence

from prm_jax.jobs import graph
from prm_jax.jobs.failures import LostError
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.notes import with_caveat
from prm_jax.pipelines.plan import Plan
from prm_jax.report.results import ALL_SEEDS, Findings, Result, Table

_CAVEAT = "Jobs failed, so rows or seeds may be missing. A summary covers the seeds that are left."


def findings(plan: Plan, workdir: Workdir) -> Findings:
    """Returns the plan's findings. If jobs failed, the table `gaps` comes first."""
    jobs, causes = graph.in_order(plan.jobs), workdir.failures.causes
    failed = [job for job in jobs if job.folder_name in causes]
    if not failed:
        return plan.findings(workdir)
    try:
        found = plan.findings(workdir)
    except LostError:
        found = Findings([], ["There are no results, for they all need a job that failed."])
    results = [
        Result(job.name, ALL_SEEDS, None, "jobs_lost", len(_lost_with(job, jobs, workdir)))
        for job in failed
    ]
    note = "The count is the job and those that could not do without it. A rerun tries them again."
    said = [f"`{job.name}` failed: {causes[job.folder_name]}" for job in failed]
    found = with_caveat(found, _CAVEAT, said)
    gaps = Table("gaps", "Jobs that failed", results, note=note)
    return dataclasses.replace(found, tables=[gaps, *found.tables])


def _lost_with(failed: Job, jobs: Sequence[Job], workdir: Workdir) -> set[str]:
    lost = {failed.folder_name}
    for job in jobs:
        if not workdir.has(job) and lost & {one.folder_name for one in job.inputs()}:
            lost.add(job.folder_name)
    return lost
