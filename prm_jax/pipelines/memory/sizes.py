"""Follows the number and length of solutions from job to job."""

import contextlib
import itertools
from collections.abc import Callable

from prm_jax.errors import UserError
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Job, Metrics, describe, digest
from prm_jax.pipelines.memory import sources
from prm_jax.pipelines.memory.sources import Size
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages.data import Subset, TaskProblems
from prm_jax.tasks import Task

SHARE_OF_MAX_TOKENS = 0.5  # How long a sample is taken to be.
_TOKENS_A_STEP = 50
# How many problems a stage writes for each in its `data`. Those that filter count as keeping all.
_PASSED_ON = {"take_half": 0.5, "decompose_tasks": 2.5} | dict.fromkeys(
    (
        *("score_solutions", "score_served", "judge_solutions", "label_solutions"),
        *("derive_outcomes", "write_judge_lessons", "split_ratings"),
        *("choose_tasks", "label_steps", "rephrase_tasks"),
    ),
    1,
)


class Sizes:
    """Gives the size of the solutions that a job writes. `metrics` are those of a finished job."""

    def __init__(self, metrics: Callable[[Job], Metrics]) -> None:
        self._metrics = metrics
        self._sizes: dict[str, Size | None] = {}
        self._tasks: dict[str, Task] = {}

    def __call__(self, job: object) -> Size:
        """Returns the size of an input, whose counts are NaN if they cannot be told."""
        return (self.written_by(job) if isinstance(job, Job) else None) or Size()

    def written_by(self, job: Job) -> Size | None:
        """Returns None for a stage that is not known to write solutions."""
        if job.folder_name not in self._sizes:
            size: Size | None = Size()
            with contextlib.suppress(UserError):  # The job will report its bad input.
                size = self._planned(job)
            match self._metrics(job):
                case {"problems": int(problems), "solutions": int(solutions)}:
                    size = (size or Size())._replace(problems=problems, solutions=solutions)
            self._sizes[job.folder_name] = size
        return self._sizes[job.folder_name]

    def _planned(self, job: Job) -> Size | None:
        given, stage = job.arguments, job.stage.function.__name__
        data = self(given.get("data"))
        match stage:
            case "read_source" | "read_benchmark":
                return _subset(sources.of_source(given["source"]), given["subset"])
            case "write_references":
                drawn = TaskProblems(given["task"], given["split"], given["problems"], 0)
                difficulty = given.get("difficulty", ())
                return sources.of_task(drawn, difficulty, lambda: self._built(drawn.task))
            case "sample_pool" | "sample_demonstrations":
                return sampled(data, given["samples"], given["settings"])
            case "search_problems":
                return sampled(data, given["search_settings"].n, given["settings"])
            case "train_policy":
                return sampled(
                    self(given["tests"]), given["policy"].evaluation_samples, given["sampling"]
                )
            case "teach" if "settings" in given:
                return sampled(data, 2, given["settings"])
            case "teach":
                return data._replace(solutions=2 * data.problems)
            case "choose_solutions":
                return data._replace(solutions=min(data.problems * given["count"], data.solutions))
            case "score_by_position":
                return self(given["scored"])
            case "choose_problems" | "choose_replay":
                return data.at_most(given["problems"])
            case "match_samples":
                return data.at_most(self(given["problems"]).problems)
            case "mix_pairs":
                families = given["families"].arguments
                tasks = self(families["sets"][0])
                share = tasks.at_most(families["max_tasks"]).problems / (tasks.problems or 1)
                return data._replace(solutions=data.problems, own=data.length).times(share)
        return data.times(_PASSED_ON[stage]) if stage in _PASSED_ON else None

    def _built(self, task: Plugin) -> Task:
        """Returns the task, built once so that it reads its files once."""
        return self._tasks.setdefault(digest(describe(task)), task.build())


def sampled(problems: Size, samples: float, settings: SampleSettings) -> Size:
    """Returns the size of so many samples for each problem."""
    length, prompt = SHARE_OF_MAX_TOKENS * settings.max_tokens, problems.prompt
    counts = problems.problems, problems.problems * samples, max(1, length / _TOKENS_A_STEP)
    return Size(*counts, prompt, length, length, prompt + settings.max_tokens)


def _subset(whole: Size, subset: Subset) -> Size:
    shares, rest = [], whole
    for fraction, most in itertools.zip_longest(subset.held_out, subset.most, fillvalue=0):
        shares.append(rest.times(fraction).at_most(most))
        rest = rest.times(1 - shares[-1].problems / (rest.problems or 1))
    size = (rest if subset.take is None else shares[subset.take]).at_most(subset.problems)
    kept = size.problems * subset.samples
    return size._replace(solutions=kept) if 0 < kept < size.solutions else size
