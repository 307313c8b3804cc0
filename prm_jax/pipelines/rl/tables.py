"""Reads finished policies' measurements as the rows of tables."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from prm_jax import evaluation
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.planner import Jobs
from prm_jax.pipelines.rl.stages import evaluations
from prm_jax.pipelines.stages.solutions import solutions_file
from prm_jax.report.results import ALL_SEEDS, Result

_SHARES = ("accuracy", "sound", "answerless", "unfinished", "unread")
_NEVER_NEGATIVE = ("tokens", "steps", "divergence")


class PolicyMeasurements:
    """What the jobs of a `PolicyPlanner` have measured. A failed job costs only its own rows.

    The figures are `accuracy`, `reward`, `tokens`, `steps`, `divergence`, `answerless`,
    `unfinished`, `unread`, and `sound` if the task has a checker.
    """

    def __init__(self, workdir: Workdir) -> None:
        self._workdir, self._evaluations = workdir, functools.cache(evaluations)

    def curve(self, arm: str, jobs: Jobs, figures: Sequence[str]) -> list[Result]:
        """Returns rows of these figures against updates, by seed and over all seeds."""
        rows = []
        for figure in figures:
            for update, by_seed in self._by_update(jobs, figure).items():
                rows += _rows(arm, update, figure, by_seed, is_share=figure in _SHARES)
        return rows

    def at_end(self, arm: str, jobs: Jobs, figures: Sequence[str]) -> list[Result]:
        """Returns rows of these figures after the last update."""
        rows = self.curve(arm, jobs, figures)
        return [row._replace(x=None) for row in rows if row.x == rows[-1].x]

    def against_divergence(self, arm: str, jobs: Jobs, figures: Sequence[str]) -> list[Result]:
        """Returns the rows of `curve`, with the mean divergence from the start as x."""
        at = {(row.seed, row.x): row.value for row in self.curve(arm, jobs, ["divergence"])}
        return [row._replace(x=at[row.seed, row.x]) for row in self.curve(arm, jobs, figures)]

    def gain(self, arm: str, jobs: Jobs, metric: str, over: Jobs | None = None) -> list[Result]:
        """Returns rows of the last accuracy less the first, or less the last of `over`, paired."""
        own = [*self._by_update(jobs, "accuracy").values()]
        other = own[:1] if over is None else [*self._by_update(over, "accuracy").values()]
        if not (own and other):
            return []
        gains = {seed: x - other[-1][seed] for seed, x in own[-1].items() if seed in other[-1]}
        return _rows(arm, None, metric, gains, is_difference=True)

    def samples(self, arms: Mapping[str, Jobs]) -> dict[str, Path]:
        """Returns the file of each arm's last samples under its first seed, for the viewer."""
        first = {arm: next(filter(self._workdir.has, x.values()), None) for arm, x in arms.items()}
        return {arm: solutions_file(self._workdir.folder(x)) for arm, x in first.items() if x}

    def _by_update(self, jobs: Jobs, figure: str) -> dict[int, dict[int, np.ndarray]]:
        found: dict[int, dict[int, np.ndarray]] = {}
        for seed, job in jobs.items():
            measured = (
                self._evaluations(self._workdir.folder(job)) if self._workdir.has(job) else {}
            )
            for update, figures in measured.items():
                if figure in figures:
                    found.setdefault(update, {})[seed] = np.array(figures[figure])
        return found


def _rows(
    arm: str,
    x: float | None,
    metric: str,
    by_seed: Mapping[int, np.ndarray],
    is_share: bool = False,
    is_difference: bool = False,
) -> list[Result]:
    estimate = evaluation.accuracy_estimate if is_share else evaluation.mean_estimate
    estimate = evaluation.difference_estimate if is_difference else estimate
    parts: list[tuple[int | str, np.ndarray]] = [*by_seed.items()]
    parts += [(ALL_SEEDS, np.stack([*by_seed.values()]))] if by_seed else []
    rows = [Result(arm, seed, x, metric, *estimate(values)) for seed, values in parts]
    if (x, metric) == (0, "divergence"):  # It is exactly 0.
        return [row._replace(low=None, high=None) for row in rows]
    if metric in _NEVER_NEGATIVE:
        return [row._replace(low=max(row.low or 0, min(row.value, 0))) for row in rows]
    return rows
