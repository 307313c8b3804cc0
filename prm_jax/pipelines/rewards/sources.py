"""Plans where solutions come from: files or a task. No test problem is trained on."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict

from prm_jax.data import scans
from prm_jax.data.containers import TFDS_PREFIX
from prm_jax.data.readers import ReadOptions
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.jobs.graph import Job, describe
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages import data
from prm_jax.pipelines.stages.data import FileProblems, Problems, Source, Subset, TaskProblems
from prm_jax.records import Solution
from prm_jax.tasks import SPLITS

# Whether each data set has step labels, and verdicts, so that planning downloads nothing.
_TFDS_CONTENTS = {
    "tfds:prm800k": (True, False),
    "tfds:processbench": (True, True),
    "tfds:math": (False, True),
    "tfds:gsm8k": (False, True),
}


class DataPlanner:
    """Plans the jobs that read the files under `data`, and draw the problems of `task`, if any."""

    def __init__(self, config: ConfigDict) -> None:
        self.files, self.pools = config.data, config.get("pools")
        self.task = task = Plugin.from_section(config.task) if "task" in config else None
        # Beside a training file, a shipped task that makes its problems up has no part.
        self.has_generator = task is not None and not (
            self.files.train and task.is_shipped and "train" not in task.options
        )
        built = task.build() if task and self.has_generator else None
        self.has_checker = bool(built and built.check_steps)
        self.task_test_sets = built.test_sets if built else ()
        self.source = functools.cache(self._source)  # Each file is hashed once.
        self.test_files: Sequence[str] = ()  # Further test sets, each as NAME=FILE.

    def file(self, name: str) -> Source:
        """Returns the source at the key `data.NAME`."""
        options = f"read_{name}" if name in ("test", "pool") else "read"
        return self.source(f"data.{name}", self.files[name], options)

    def test_file(self, entry: str) -> Source:
        """Returns the source of a NAME=FILE in `test_sets`."""
        name, _, path = entry.partition("=")
        return self.source(f"test_sets={name}", path, "read_pool")

    @functools.cached_property
    def contents(self) -> tuple[bool, bool]:
        """Whether the training solutions have step labels, and whether they can have verdicts."""
        if not self.files.train:
            return self.has_checker, True
        source = self.file("train")
        if known := _TFDS_CONTENTS.get(source.path.partition("/")[0]):
            return known
        labels, verdicts = scans.scanned(_contents, source.stream(), describe(source))
        if not (labels or verdicts):
            raise UserError(f"{source.path} has neither step labels nor answers to grade.")
        return labels, verdicts

    @property
    def holds_out_tests(self) -> bool:
        """Whether part of `data.train` is tested on, for want of a pool or of labelled tests."""
        has_pool = self.has_generator or self.files.pool
        return not has_pool and (not self.files.test or self.contents[1])

    def tests(self) -> list[Problems]:
        """Returns the problems that results are reported on."""
        tests: list[Problems] = [
            FileProblems(self.file(name)) for name in ("test", "pool") if self.files.get(name)
        ]
        if self.task and self.has_generator and not _lacks_tests(self.task):
            tests += map(self.drawn, ("test", *self.task_test_sets))
        return tests + [FileProblems(self.test_file(entry)) for entry in self.test_files]

    def never_trained(self) -> list[Problems]:
        """Returns the test problems, and those of `data.validation`."""
        validation = [FileProblems(self.file("validation"))] if self.files.validation else []
        return [*self.tests(), *validation]

    def drawn(self, split: str) -> TaskProblems:
        """Returns the task's problems in a split. Validation and tests use them for every seed."""
        assert self.task
        count = self.pools[f"{split if split in SPLITS else 'test'}_problems"]
        return TaskProblems(self.task, split, count, self.files.seed)

    def read(
        self, name: str, source: Source, subset: Subset, grade: str, others: Sequence[Problems] = ()
    ) -> Job:
        """Returns a job that reads part of a source, without the problems of `others`."""
        # No more is held out than is used. The last share is for validation, another for tests.
        limits = (self.files.test_problems, self.files.validation_problems)
        shares = list(zip(subset.held_out, limits[2 - len(subset.held_out) :], strict=True))
        most = tuple(limit if fraction else 0 for fraction, limit in shares)
        known = _known_keys(FileProblems(source)) if any(most) else None
        # A limit that no share reaches is left out, so that it makes no job stale.
        if not known or any(0 < limit < fraction * len(known) for fraction, limit in shares):
            subset = dataclasses.replace(subset, most=most)
        without = _without([FileProblems(source)], others)
        return data.read_source.job(
            f"read-{name}", source=source, subset=subset, grade=grade, **without
        )

    def read_file(self, name: str, grade: str = "none") -> Job:
        """Returns a job that reads `data.NAME`, or `data.NAME_problems` of its problems."""
        problems, samples = self.files[f"{name}_problems"], self.files.get(f"{name}_samples", 0)
        subset = Subset(problems=problems, seed=self.files.seed, samples=samples)
        others = self.tests() if name == "validation" else []
        return self.read(name, self.file(name), subset, grade, others)

    def split_train(self, grade: str, test_fraction: float) -> tuple[Job, Job, Job]:
        """Returns the jobs that read training, validation and held-out test problems."""
        files = self.files
        held_out = (test_fraction, 0.0 if files.validation else files.validation_fraction)
        others = self.never_trained() + ([self.drawn("validation")] if self.has_generator else [])

        def part(name: str, take: int | None, problems: int) -> Job:
            subset = Subset(held_out, take, problems, files.seed)
            return self.read(name, self.file("train"), subset, grade, others)

        train = part("train", None, files.train_problems)
        test = part("held-out", 0, files.test_problems)
        if files.validation:
            return train, self.read_file("validation", grade), test
        return train, part("validation", 1, files.validation_problems), test

    def split_large(self, path: str, problems: int) -> list[Job]:
        """Returns the jobs that read training and validation problems from `large.data`."""
        files, source, others = self.files, self.source("large.data", path), self.never_trained()
        if self.holds_out_tests:  # The file may hold the problems that `data.train` is tested on.
            test = self.split_train("none", files.test_fraction)[2].arguments
            others.append(FileProblems(test["source"], test["subset"], test.get("without", ())))
        held_out = (files.validation_fraction,)
        parts = {
            "large-train": Subset(held_out, None, problems, files.seed),
            "large-validation": Subset(held_out, 0, files.validation_problems, files.seed),
        }
        return [self.read(name, source, part, "none", others) for name, part in parts.items()]

    def references(
        self, name: str, split: str, count: int, seed: int, demonstrate: bool = False
    ) -> Job:
        """Returns a job that draws `count` of the task's problems, with their solutions."""
        validation = self.drawn("validation")
        task = validation.task
        drawn = [TaskProblems(task, split, count, seed)]
        others = self.tests() if split == "validation" else []
        if split == "train":
            others = [*self.never_trained(), validation]
        spare = {}
        if task.is_shipped:  # These keep their own splits apart.
            others = [one for one in others if not isinstance(one, TaskProblems)]
            if split == "train" and validation.count and task.options.get("validation_fraction"):
                spare = {"in_validation": validation}
                drawn = [TaskProblems(task, one, 0, seed) for one in (split, "validation")]
        return data.write_references.job(
            f"write-{name}",
            task=task,
            split=split,
            problems=count,
            seed=seed,
            demonstrate=demonstrate,
            **spare,
            **_without(drawn, others),
        )

    def problems(self, split: str, seed: int) -> Job:
        """Returns a job that draws the problems of a pool. Only training ones depend on `seed`."""
        # The generator's own problems are drawn with `seed`; these are other ones.
        draw = -1 - seed if split == "train" else self.files.seed
        return self.references(f"{split}-problems", split, self.drawn(split).count, draw)

    def _source(self, key: str, path: str, options: str = "read") -> Source:
        if not path:
            raise UserError(f"This config needs a data file: set --config.{key}=FILE.")
        values = self.files[options]
        read = from_section(ReadOptions, values, split=unescape(values.split))
        source = Source(path, read, f"data.{options}")
        try:
            source.fingerprint  # noqa: B018
        except UserError as error:
            raise UserError(f"{error} Set --config.{key}=FILE.") from error
        return source


def _contents(solutions: Iterator[Solution]) -> list[bool]:
    labels = verdicts = answers = tree = False
    for one in solutions:
        labels, verdicts = labels or any(one.weights), verdicts or one.correct is not None
        answers, tree = answers or bool(one.gold_answer), tree or bool(one.label_weights)
        if labels and verdicts:
            break
    # Paths through a tree of rated steps mostly stop before any answer.
    return [labels, verdicts or (answers and not tree)]


def _lacks_tests(task: Plugin) -> bool:
    """A user's task is always asked for its test problems, whatever its options are called."""
    no_file = task.options.get("test") == "" and "test_fraction" not in task.options
    return no_file and task.is_shipped


def _without(problems: Sequence[Problems], others: Sequence[Problems]) -> dict[str, tuple]:
    """Returns the argument, if one is needed, that keeps `others` out of a job.

    It names only sets that may share a problem with the job, so any other set retrains nothing.
    """

    def may_share(one: Problems, other: Problems) -> bool:
        if not (is_local(one) and is_local(other)):
            return True
        ours, theirs = _known_keys(one), _known_keys(other)
        return ours is None or theirs is None or not ours.isdisjoint(theirs)

    sharing = tuple(other for other in others if any(may_share(one, other) for one in problems))
    return {"without": sharing} if sharing else {}


def _known_keys(problems: Problems) -> frozenset[str] | None:
    """Returns None if they need a download, or cannot be read. A job reports the latter."""
    with contextlib.suppress(UserError):
        if is_local(problems):
            return data.keys_of(problems)
    return None


def is_local(problems: Problems) -> bool:
    """A user's task may fetch its data, so it does not count as local."""
    if isinstance(problems, TaskProblems):
        fetches = any(str(x).startswith(TFDS_PREFIX) for x in problems.task.options.values())
        return problems.task.is_shipped and not fetches
    fetches = problems.source.path.startswith(TFDS_PREFIX)
    return not fetches and all(map(is_local, problems.without))
