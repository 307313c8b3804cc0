"""Makes tables from the finished jobs of students."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prm_jax import evaluation
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.notes import job_notes
from prm_jax.pipelines.students import stages
from prm_jax.pipelines.students.planner import STEP_RATE, Contrast, Student, StudentPlanner
from prm_jax.report.results import ALL_SEEDS, Findings, Result, Table
from prm_jax.teachers.rates import NOT_MEASURED, TOLERANCE, Rates

_RATES = ("outcome_error_rate", STEP_RATE)
_PERCENT = ("accuracy", *(part + x for part in ("", "subtask_", "rephrased_") for x in _RATES))
_LABEL_SOURCES = {
    "checker": "from the task's exact checker",
    "injected": "from the errors that the teacher injected",
    "judge": "model-labelled, by a language model as judge",
    NOT_MEASURED: "not measured: there is no checker, no injected error and no judge's verdict",
}


class StudentTables:
    """Reads the results of a planner's students. `x_label` says what their x is."""

    def __init__(self, planner: StudentPlanner, workdir: Workdir, x_label: str) -> None:
        self._planner, self._workdir, self._x_label = planner, workdir, x_label
        self._config = planner.config
        self._by_problem = functools.cache(lambda job: stages.load_by_problem(workdir.folder(job)))
        main = self._config.tests.temperatures[0]
        self._decoding = f"at temperature {main:g}" if main else "with greedy decoding"

    def accuracy(
        self,
        suffix: str,
        title: str,
        students: Sequence[Student],
        note: str = "",
        stage1: bool = True,
        **fields: Any,
    ) -> Table:
        """Returns a table of accuracy on the main test set, with the realised error rates.

        Args:
          suffix: Follows the experiment's name in the table's. It is empty for the main table.
          title: The table's title.
          students: Its rows. By default all their arms are plotted.
          note: The beginning of its caption.
          stage1: Whether to add a row for the student that had no stage 2.
          **fields: Further fields of `Table`.
        """
        fields.setdefault("plotted", tuple(dict.fromkeys(one.arm for one in students)))
        rows = [*students, self._planner.stage1] if students and stage1 else students
        results = [r for one in rows for r in (*self._estimates(one), *self._rates(one))]
        caption = _joined(
            note,
            f"Accuracy is on {self._main_set()}, {self._decoding}.",
            "The error rates under it are the realised ones.",
            self._replay(),
            self._label_sources(rows),
            self._floor(rows),
        )
        return self._table(suffix, title, results, note=caption, **fields)

    def step_error_rate(self, student: Student) -> float | None:
        """Returns the rate in the student's training sets over all seeds, or None if unmeasured."""
        pooled = {one.metric: one.value for one in self._rates(student) if one.seed == ALL_SEEDS}
        return pooled.get(STEP_RATE)

    def findings(self, tables: Sequence[Table], contrasts: Sequence[Contrast] = ()) -> Findings:
        """Returns `tables`, then those that every such experiment has, and notes on the data.

        `contrasts` fill the tables of paired differences. A table without results is left out.
        """
        # A student that was planned under several names keeps the first.
        distinct: dict[str, Student] = {}
        for one in [*self._planner.students, self._planner.stage1]:
            distinct.setdefault(next(iter(one.evaluations.values())).folder_name, one)
        students = list(distinct.values())
        tables = [*tables, *self._common_tables(students, contrasts)]
        notes = [*job_notes(self._workdir, self._planner.jobs()), *self._notes(students)]
        return Findings([table for table in tables if table.results], list(dict.fromkeys(notes)))

    def _common_tables(
        self, students: Sequence[Student], contrasts: Sequence[Contrast]
    ) -> Iterator[Table]:
        def with_rates(read: Callable[[Student], Iterator[Result]]) -> list[Result]:
            return [row for one in students for row in (*read(one), *self._rates(one))]

        sources, floor = self._label_sources(students), self._floor(students)
        title = "Paired differences, in accuracy (points) and in held-out loss"
        rows = [row for one in contrasts for row in self._by_test_set(one, main_only=True)]
        note = "Accuracies at the floor differ by chance alone." if floor else ""
        yield self._table("differences", title, rows, note=note)

        detail, note = functools.partial(self._table, headline=False), _joined(sources, floor)
        title = "Accuracy (%) by test set and temperature, and loss a token on reference solutions"
        yield detail("test_sets", title, with_rates(self._by_test_set), note=note)
        title = f"Accuracy (%) by difficulty, {self._decoding}"
        yield detail("difficulty", title, with_rates(self._by_difficulty), note=note)
        title = "Paired differences in accuracy (points) by difficulty"
        rows = [row for one in contrasts for row in self._by_difficulty(one)]
        yield detail("differences_by_difficulty", title, rows)
        title = "Solution tokens in each set and in all its epochs, and updates"
        yield detail(
            "tokens", title, with_rates(self._tokens), note=_joined(self._replay(), sources)
        )

    def _notes(self, students: Sequence[Student]) -> Iterator[str]:
        if self._config.match_tokens:
            yield "Every student trains on as many tokens, whatever its epochs."
        for job in (job for one in students for job in self._trainings(one).values()):
            by_part = self._workdir.metrics(job)["rates"]
            for mix, rates in zip(job.arguments["parts"], by_part, strict=True):
                teacher = mix.arguments["data"].arguments["data"].arguments.get("teacher")
                target = teacher.options.get(STEP_RATE) if teacher else None
                reached = Rates(**rates).step_error_rate
                if target and reached is not None and abs(reached - target) > TOLERANCE:
                    yield (
                        f"Whole steps keep some `{mix.arguments['part']}` sets over 2 points from "
                        f"a step error rate of {100 * target:g}%. The tables give realised rates."
                    )
        total: collections.Counter[str] = collections.Counter()
        for job in (job for one in students for job in one.evaluations.values()):
            total.update(self._workdir.found(job))
        if total:
            yield (
                f"Of the students' {total['answers']:,} answers, {total['answerless']:,} are "
                f"answerless and {total['undecided']:,} undecided, which count as wrong. "
                f"{total['unfinished']:,} reached tests.sample.max_tokens unfinished."
            )

    def _main_set(self) -> str:
        name, difficulty = self._planner.test_sets[0], self._planner.test_difficulty
        return f"`{name}`" + (" at difficulties {} to {}".format(*difficulty) if difficulty else "")

    def _replay(self) -> str:
        count = self._config.easy.replayed
        note = f"Stage 2 also repeats up to {count:,} easy problems, which count in no error rate."
        return note if count else ""

    def _table(self, suffix: str, title: str, results: list[Result], **fields: Any) -> Table:
        fields = {"x_label": self._x_label, "x_percent": True, "log_x": False, **fields}
        fields.setdefault("percent", _PERCENT)
        # An experiment of a user's own is named by its file.
        name = Path(self._config.experiment).stem + (f"_{suffix}" if suffix else "")
        return Table(name, title, results, **fields)

    def _by_test_set(self, of: Student | Contrast, main_only: bool = False) -> Iterator[Result]:
        for test, name in enumerate(self._planner.test_sets[: 1 if main_only else None]):
            for index, temperature in enumerate(self._config.tests.temperatures):
                for result in self._estimates(of, test=test, temperature=index):
                    yield result._replace(setting={"test_set": name, "temperature": temperature})
            for result in self._estimates(of, "held_out_loss", test):
                yield result._replace(setting={"test_set": name})

    def _by_difficulty(self, of: Student | Contrast) -> Iterator[Result]:
        # All evaluations have the same problems, so any one tells their difficulties.
        finished = filter(self._workdir.has, self._planner.stage1.evaluations.values())
        table: dict = next(map(self._by_problem, finished), {"set": [], "difficulty": []})
        problems = zip(table["set"], table["difficulty"], strict=True)
        for level in sorted({x for test, x in problems if test == 0 and x is not None}):
            for result in self._estimates(of, difficulty=level):
                yield result._replace(setting={"difficulty": level})

    def _estimates(
        self,
        of: Student | Contrast,
        metric: str = "accuracy",
        test: int = 0,
        temperature: int = 0,
        difficulty: int | None = None,
    ) -> list[Result]:
        """Returns the mean and interval for each seed that has not failed, and then for all.

        `test` and `temperature` are indices into the config's lists.
        """

        def by_problem(job: Job) -> np.ndarray:
            table = self._by_problem(job)
            values = table["correct"][temperature] if metric == "accuracy" else table["loss"]
            rows = zip(table["set"], table["difficulty"], values, strict=True)
            chosen = [x for at, level, x in rows if at == test and difficulty in (None, level)]
            return np.array([x for x in chosen if x is not None], float)

        terms = of.terms if isinstance(of, Contrast) else [(1, of)]
        by_seed: dict[int | str, np.ndarray] = {}
        for seed in self._config.seeds:
            if all(self._workdir.has(one.evaluations[seed]) for _, one in terms):
                values = np.sum([w * by_problem(one.evaluations[seed]) for w, one in terms], axis=0)
                if values.size and not np.isnan(values).any():
                    by_seed[seed] = values
        if by_seed:
            by_seed[ALL_SEEDS] = np.stack(list(by_seed.values()))
        most = sum(w for w, _ in terms if w > 0) if metric == "accuracy" else np.inf
        least = -most if isinstance(of, Contrast) else 0
        estimate: Any = functools.partial(evaluation.mean_estimate, bounds=(least, most))
        if metric == "accuracy" and isinstance(of, Student):
            estimate = evaluation.accuracy_estimate
        return [Result(of.arm, seed, of.x, metric, *estimate(x)) for seed, x in by_seed.items()]

    def _trainings(self, student: Student) -> dict[int, Job]:
        """Returns the student's stage 2 job for each seed that has not failed."""
        return {
            seed: job.arguments["model"]
            for seed, job in student.evaluations.items()
            if self._workdir.has(job) and job.arguments["model"].stage is stages.train_student
        }

    def _rates(self, student: Student) -> Iterator[Result]:
        """Yields the realised error rates. Those of a second part have its name in front."""
        jobs = self._trainings(student)
        counts = {seed: self._workdir.metrics(job)["rates"] for seed, job in jobs.items()}
        for index, mix in enumerate(next(iter(jobs.values())).arguments["parts"] if jobs else ()):
            prefix = f"{mix.arguments['part']}_" if index else ""
            by_seed: dict[int | str, Rates] = {s: Rates(**x[index]) for s, x in counts.items()}
            by_seed[ALL_SEEDS] = Rates(*map(sum, zip(*by_seed.values(), strict=True)))
            for seed, rates in by_seed.items():
                for name in _RATES:
                    if (value := getattr(rates, name)) is not None:
                        yield Result(student.arm, seed, student.x, prefix + name, value)

    def _tokens(self, student: Student) -> Iterator[Result]:
        metrics = {s: self._workdir.metrics(job) for s, job in self._trainings(student).items()}
        for key in ("tokens", "trained_tokens", "steps") if metrics else ():
            values: dict[int | str, int] = {seed: one[key] for seed, one in metrics.items()}
            values[ALL_SEEDS] = round(sum(values.values()) / len(values))
            for seed, value in values.items():
                yield Result(student.arm, seed, student.x, key.replace("steps", "updates"), value)

    def _label_sources(self, students: Sequence[Student]) -> str:
        """Returns sentences on where their step labels came from."""
        arms: dict[str, list[str]] = {}
        for one in students:
            for mix in (x for job in self._trainings(one).values() for x in job.arguments["parts"]):
                source = self._workdir.metrics(mix.arguments["data"])["step_labels"]
                arms.setdefault(source, []).append(f"`{one.arm}`")
        sentences = []
        for source, names in arms.items():
            whose = f" of {', '.join(dict.fromkeys(names))}" if len(arms) > 1 else ""
            sentences.append(f"Step error rates{whose} are {_LABEL_SOURCES[source]}.")
        return " ".join(sentences)

    def _floor(self, students: Sequence[Student]) -> str:
        """Returns a warning about the accuracies that guessing could earn, if there are any."""
        floor = self._config.tests.floor
        pooled = [(one, found[-1]) for one in students if (found := self._estimates(one))]
        low = [one.label for one, result in pooled if (result.low or 0) <= floor]
        if not low:
            return ""
        which = "All accuracies" if len(low) == len(pooled) else f"Those of {', '.join(low)}"
        return (
            f"{which} are at the floor, and uninformative: their intervals reach down to the "
            f"{100 * floor:g}% that guessing may earn. Compare held-out loss."
        )


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
