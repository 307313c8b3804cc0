"""Table 1 of "Guiding Through Complexity": one outcome error rate, and several step error rates.

The paper changes the rate by changing the teacher. A simulated teacher can also change the kind of
mistake, and set the two rates independently.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict

from prm_jax import plans
from prm_jax.plans import Contrast, Findings, Published, Result, Student, StudentTables, Table
from prm_jax.tasks import MISTAKES

_METRICS = ("accuracy", "outcome_error_rate", "step_error_rate")
TABLE_1 = Published(
    "Guiding Through Complexity, Table 1 and its bar chart",
    [
        Result(teacher, "all", None, metric, percent / 100)
        for teacher, figures in [
            ("GPT-4o-mini at 80%", (43, 80, 11.7)),
            ("Llama-3-70B-Instruct", (34, 81.7, 30.2)),
            ("GPT-4o-mini at 90%", (45, 90, 11.7)),
            ("GPT-3.5-turbo", (29, 88.5, 34.7)),
            ("Command-R-2024-08", (33, 87.7, 40.0)),
            ("Command-R-2024-03", (15, 91.3, 62.6)),
        ]
        for metric, percent in zip(_METRICS, figures, strict=True)
    ],
    note="Llama-3-8B on MATH-500, where one standard error is about 2.2 points. Accuracies are "
    "printed to whole points. The authors counted steps by hand.",
)


def plan(config: ConfigDict) -> plans.Plan:
    # The jobs: a student for each teacher, for each kind of mistake, and for each pair of rates.
    planner, outcome = plans.StudentPlanner(config), config.outcome_error_rate
    # A teacher without these options has only the first of the three.
    has_rate = "step_error_rate" in planner.teacher_options
    has_kinds = has_rate and "mistake" in planner.teacher_options
    kind_rates = planner.rates("mistakes.step_error_rates") if has_kinds else []
    outcome_rates = planner.rates("grid.outcome_error_rates") if has_rate else []
    step_rates = planner.rates("grid.step_error_rates") if outcome_rates else []

    teachers = planner.teachers()
    by_rate = {x: planner.hard_pairs(step_error_rate=x) for x in step_rates}
    by_kind = {
        (kind, x): planner.hard_pairs(step_error_rate=x, mistake=kind)
        for kind, x in itertools.product(MISTAKES, kind_rates)
    }
    # All students get the same tasks, though a habit may not fit a task that takes a slip.
    every = [*(pairs for _, _, pairs in teachers), *by_rate.values(), *by_kind.values()]
    main = [planner.student(name, x, {pairs: outcome}, every) for name, x, pairs in teachers]
    slips, habits = (
        [planner.student(kind, x, {by_kind[kind, x]: outcome}, every) for x in kind_rates]
        for kind in MISTAKES
    )
    grid = [
        [planner.student(f"outcome {100 * y:g}%", x, {by_rate[x]: y}, every) for x in step_rates]
        for y in outcome_rates
    ]

    # The tables.
    def findings(workdir: plans.Workdir) -> Findings:
        tables = StudentTables(planner, workdir, "target step error rate")
        note = f"The target outcome error rate is {100 * outcome:g}%."
        own = [
            tables.accuracy(
                "",
                "Students of teachers with one outcome error rate (%)",
                main,
                f"{note} Real models have no target for their steps.",
                plotted=tuple(dict.fromkeys(one.arm for one in main if main[0].x is None or one.x)),
                published=TABLE_1,
            ),
            tables.accuracy(
                "mistakes", "Random slips against systematic habits (%)", slips + habits, note
            ),
            tables.accuracy(
                "grid",
                "Both error rates (%)",
                list(itertools.chain(*grid)),
                "An arm's name is its target outcome rate.",
            ),
            _by_realised_rate(tables, main),
        ]
        contrasts = [main[0].minus(other) for other in [*main[1:], planner.stage1]]
        contrasts += [a.minus(b, along_x=True) for a, b in zip(slips, habits, strict=True)]
        return tables.findings(own, [*contrasts, *_costs(grid)])

    return plans.Plan(planner.jobs(), findings)


def _costs(grid: Sequence[Sequence[Student]]) -> Iterator[Contrast]:
    """Yields what each rate costs from its lowest to its highest. Rows are outcome rates."""
    if len(grid) > 1 and len(grid[0]) > 1:
        worst = grid[-1][-1]
        yield grid[-1][0].minus(worst)
        yield grid[0][0].minus(grid[-1][0])
        yield grid[0][-1].minus(worst)
        # The paper's comparison: it varies the outcome rate of its best teacher alone.
        terms = [(2, grid[-1][0]), (-1, worst), (-1, grid[0][0])]
        yield Contrast("cost of steps - cost of outcomes", None, terms)


def _by_realised_rate(tables: StudentTables, students: Sequence[Student]) -> Table:
    """Returns a table that puts real models on one axis with the simulated teacher."""
    measured = [
        dataclasses.replace(student, x=round(rate, 3))
        for student in students
        if (rate := tables.step_error_rate(student)) is not None
    ]
    return tables.accuracy(
        "realised",
        "Accuracy against the realised step error rate (%)",
        measured,
        "An arm without a measured rate is left out.",
        stage1=False,
        x_label="realised step error rate",
        headline=False,
    )
