"""What is left of a graph of jobs after some have failed."""

from prm_jax.errors import UserError
from prm_jax.jobs.graph import Job, replace_jobs


class LostError(UserError):
    """The results of a job were asked for, and it failed or could not run."""


class Failures:
    """The jobs that failed in one launch.

    Attributes:
      causes: Why each job failed, by its folder's name as planned.
    """

    def __init__(self) -> None:
        self.causes: dict[str, str] = {}
        self._actual: dict[str, Job | None] = {}

    def add(self, job: Job, cause: str) -> None:
        self.causes[job.folder_name] = cause
        self._actual.clear()

    def actual(self, job: Job) -> Job | None:
        """Returns the job without the inputs that failed, or None if it cannot do without them.

        A job with fewer inputs has another folder, as have all that follow from it. So once the
        failure is mended, a result from fewer inputs is never taken for the full one.
        """
        if not self.causes:
            return job
        if job.folder_name not in self._actual:
            failed = job.folder_name in self.causes
            self._actual[job.folder_name] = None if failed else self._reduced(job)
        return self._actual[job.folder_name]

    def kept(self, job: Job) -> list[int]:
        """Returns the indices that are left in the arguments that its stage can spare."""
        columns = [job.arguments[name] for name in job.stage.spares if job.arguments.get(name)]
        rows = ([x for x in row if isinstance(x, Job)] for row in zip(*columns, strict=True))
        return [at for at, jobs in enumerate(rows) if all(map(self.actual, jobs))]

    def _reduced(self, job: Job) -> Job | None:
        if all(self.actual(one) is one for one in job.inputs()):
            return job
        arguments, kept = dict(job.arguments), self.kept(job)
        for name in filter(arguments.get, job.stage.spares):
            arguments[name] = tuple(arguments[name][at] for at in kept)
        left = Job(job.name, job.stage, arguments)
        if (job.stage.spares and not kept) or not all(map(self.actual, left.inputs())):
            return None
        actual = {name: replace_jobs(value, self.actual) for name, value in arguments.items()}
        return Job(job.name, job.stage, actual)
