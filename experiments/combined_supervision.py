"""Tables 2 and 3 of "Guiding Through Complexity": hard tasks together with their sub-tasks."""

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Findings, Published, Result, Student, StudentTables

_SETUP = "Llama-3-8B on MATH-500, where one standard error is about 2.2 points."
_METRICS = ("accuracy", "outcome_error_rate", "step_error_rate")
TABLE_2A = Published(
    "Guiding Through Complexity, Table 2a",
    [
        Result(arm, "all", hard_rate, "accuracy", percent / 100)
        for arm, figures in [
            ("hard", {0.2: 47.4, 0.5: 47.8, 0.8: 43.2}),
            ("hard+subtask0", {0.2: 48.0, 0.5: 45.8, 0.8: 47.2}),
            ("hard+subtask10", {0.2: 43.2, 0.5: 48.6, 0.8: 46.8}),
            ("hard+subtask40", {0.8: 43.8}),
        ]
        for hard_rate, percent in figures.items()
    ],
    note=f"{_SETUP} An earlier version has 48.0 for hard+subtask10 at 20%.",
)
TABLE_2B = Published(
    "Guiding Through Complexity, Table 2b",
    [
        Result(arm, "all", 0.5, "accuracy", percent / 100)
        for arm, percent in [
            ("hard+subtask10", 48.6),
            ("hard_doubled", 45),
            ("hard+rephrased", 48.4),
        ]
    ],
    note=f"{_SETUP} The gain over rephrasing is one problem.",
)
TABLE_3 = Published(
    "Guiding Through Complexity, Table 3",
    [
        Result(teacher, "all", None, metric, percent / 100)
        for teacher, figures in [
            ("GPT-4o-mini", (46.8, 80, 11.7)),
            ("Llama-3-70B-Instruct", (31.2, 81.7, 30.2)),
            ("Command-R-2024-03", (24.6, 87.7, 62.6)),
        ]
        for metric, percent in zip(_METRICS, figures, strict=True)
    ],
    note=f"{_SETUP} The bar chart gives the last teacher an outcome error rate of 91.3%.",
)
_NO_REPHRASER = " Rephrasing is left out: it needs generator.model.pretrained or generator.server."


def plan(config: ConfigDict) -> plans.Plan:
    # The jobs, for Table 2a: hard tasks alone, and with their sub-tasks.
    planner = plans.StudentPlanner(config)
    if len(config.hard_rates) != len(config.subtask_rates):
        raise UserError("hard_rates and subtask_rates are read side by side: give as many of each.")
    if not (mixes := sorted(set(zip(config.hard_rates, config.subtask_rates, strict=True)))):
        raise UserError("hard_rates and subtask_rates need at least one rate each.")
    both = hard, subtask = planner.hard_pairs(), planner.subtask_pairs()

    def combined(x: float, subtask_rate: float) -> Student:
        arm = f"hard+subtask{100 * subtask_rate:g}"
        return planner.student(arm, x, {hard: x, subtask: subtask_rate}, both)

    alone = {x: planner.student("hard", x, {hard: x}, both) for x in dict(mixes)}
    together = [combined(*mix) for mix in mixes]

    # For Table 2b: other ways to train on more.
    x = config.baselines.hard_rate
    ours = combined(x, config.baselines.subtask_rate)
    baselines = [planner.student("hard_doubled", x, {hard: x}, both, passes=2)]
    if planner.task.rephrase or config.generator.server.url or config.generator.model.pretrained:
        mixture = {hard: x, planner.rephrased_pairs(): x}
        baselines.append(planner.student("hard+rephrased", x, mixture, both))
    plain = planner.student("hard", x, {hard: x}, both)

    # For Table 3: each teacher's hard tasks, with the main teacher's sub-tasks.
    teachers = planner.teachers() if planner.rates("by_teacher.hard_rates") else []
    every = [*(pairs for _, _, pairs in teachers), subtask]
    by_teacher = [
        planner.student(
            name + (f" with {100 * step_rate:g}% wrong steps" if step_rate else ""),
            x,
            {pairs: x, subtask: config.by_teacher.subtask_rate},
            every,
        )
        for name, step_rate, pairs in teachers
        for x in config.by_teacher.hard_rates
    ]

    # The tables.
    def findings(workdir: plans.Workdir) -> Findings:
        tables = StudentTables(planner, workdir, "target outcome error rate of the hard tasks")
        note = "The number in an arm's name is the sub-tasks' target outcome rate."
        if target := planner.teacher_options.get("step_error_rate"):
            note += f" The target step error rate is {100 * target:g}%."
        own = [
            tables.accuracy(
                "",
                "Hard tasks alone and with their sub-tasks (%)",
                [*alone.values(), *together],
                note,
                published=TABLE_2A,
            ),
            tables.accuracy(
                "baselines",
                "Sub-tasks against doubled epochs and rephrasing (%)",
                [ours, *baselines, plain],
                note if len(baselines) > 1 else note + _NO_REPHRASER,
                plotted=(),
                published=TABLE_2B,
            ),
            tables.accuracy(
                "teachers",
                "Hard tasks from each teacher, with sub-tasks (%)",
                by_teacher,
                "The sub-tasks are the main teacher's, at an outcome rate of "
                f"{100 * config.by_teacher.subtask_rate:g}%.",
                plotted=(),
                published=TABLE_3,
            ),
        ]
        first = {one.x: one for one in reversed(by_teacher)}  # The first teacher's, at each rate.
        compared = [(one, alone[one.x]) for one in together] + [(ours, one) for one in baselines]
        compared += [(first[one.x], one) for one in by_teacher if one is not first[one.x]]
        return tables.findings(own, [a.minus(b, along_x=True) for a, b in compared])

    return plans.Plan(planner.jobs(), findings)
