"""Figure 2 of "Guiding Through Complexity": hard tasks and sub-tasks against outcome error rate."""

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Findings, Published, Result, StudentTables

FIGURE_2 = Published(
    "Guiding Through Complexity, Figure 2",
    [
        Result(arm, "all", tenths / 10, "accuracy", percent / 100)
        for arm, curve in [
            ("hard", (45.4, 46.4, 47.5, 45.4, 46.3, 47.8, 46.9, 43.7, 43.3, 44.9, 44.2)),
            ("subtask", (37.0, 33.8, 34.8, 32.9, 33.1, 31.9, 32.4, 27.6, 28.9, 28.1, 28.7)),
        ]
        for tenths, percent in enumerate(curve)
    ],
    note="Llama-3-8B on MATH-500, where one standard error is about 2.2 points. The values are "
    "read off the plot, to about 0.3 points.",
)


def plan(config: ConfigDict) -> plans.Plan:
    # The jobs: at each rate, one student of the hard tasks and one of their sub-tasks.
    planner = plans.StudentPlanner(config)
    if not (rates := planner.rates("outcome_error_rates")):
        raise UserError("outcome_error_rates needs at least one rate.")
    both = hard_pairs, subtask_pairs = planner.hard_pairs(), planner.subtask_pairs()
    hard = [planner.student("hard", x, {hard_pairs: x}, tasks_of=both) for x in rates]
    subtask = [planner.student("subtask", x, {subtask_pairs: x}, tasks_of=both) for x in rates]

    # The tables.
    def findings(workdir: plans.Workdir) -> Findings:
        tables = StudentTables(planner, workdir, "target outcome error rate")
        note = ""
        if target := planner.teacher_options.get("step_error_rate"):
            note = (
                f"The target step error rate is {100 * target:g}%. One wrong step in a short "
                "sub-task can be more than that, so the arms may differ in their realised step "
                "error rates as well as in their tasks."
            )
        title = "Students of hard tasks and of their sub-tasks (%)"
        main = tables.accuracy("", title, hard + subtask, note, published=FIGURE_2)
        contrasts = [a.minus(b, along_x=True) for a, b in zip(hard, subtask, strict=True)]
        if len(rates) > 1:
            # The paper's claim at its strongest, then what each arm loses over the whole range.
            contrasts += [hard[-1].minus(subtask[0])]
            contrasts += [arm[0].minus(arm[-1]) for arm in (hard, subtask)]
        return tables.findings([main], contrasts)

    return plans.Plan(planner.jobs(), findings)
