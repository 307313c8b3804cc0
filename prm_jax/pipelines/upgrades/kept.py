"""Shows which of a run's results come from other code than today's."""

from collections.abc import Sequence

from prm_jax.jobs import graph
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.notes import with_caveat
from prm_jax.pipelines.plan import Plan
from prm_jax.pipelines.upgrades.stale import Stale
from prm_jax.report.results import Findings
from prm_jax.system.dependencies import some

_CAVEAT = "Jobs of other code were kept, so today's code may give other figures."


def marked(findings: Findings, plan: Plan, workdir: Workdir, old: Stale) -> Findings:
    """Returns the findings, with a note and a caveat in each table if jobs were kept."""
    said = note(workdir, graph.in_order(plan.jobs), old)
    return with_caveat(findings, _CAVEAT, [said]) if said else findings


def note(workdir: Workdir, jobs: Sequence[Job], old: Stale) -> str:
    """Returns a note on the kept jobs and the changed code, or an empty string."""
    kept = [job for job in jobs if job.folder_name in old and old[job.folder_name].changed]
    if not kept:
        return ""
    kept.sort(key=lambda job: not job.uses_devices)
    changed = some(name for job in kept for name in old[job.folder_name].changed)
    following = len(remarks(workdir, jobs, old)) - len(kept)
    return (
        f"--keep_stale kept {len(kept)} of {len(jobs)} jobs that other code ran: "
        f"{some(job.name for job in kept)}. "
        + (f"{following} more follow from them. " if following else "")
        + f"What has changed: {changed}."
    )


def remarks(workdir: Workdir, jobs: Sequence[Job], old: Stale) -> dict[str, str]:
    """Returns a remark for each job that was kept or follows from one, by its planned name."""
    found = {}
    for job in jobs:
        if job.folder_name in old and (changed := old[job.folder_name].changed):
            found[job.folder_name] = f"(kept from other code: {some(changed, 2)})"
        elif workdir.has(job) and any(one.folder_name in found for one in job.inputs()):
            found[job.folder_name] = "(follows from a kept job)"
    return found
