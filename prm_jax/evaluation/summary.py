"""The tables of one evaluation, as they are filled in."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation import first_error, pairs, prmbench, steps
from prm_jax.evaluation.first_error import DEFAULT_THRESHOLD, Threshold
from prm_jax.evaluation.intervals import Estimate
from prm_jax.evaluation.ratings import Runs
from prm_jax.evaluation.samples import Pool, Samples
from prm_jax.evaluation.selection import QUINTILES, pass_rate_quintiles
from prm_jax.records import Solution

ALL_FILES = "all files"
AT_A_THRESHOLD = ("first_error", "processbench", "prmbench")  # The tables that depend on one.
# The other scores in OpenAI's scored samples: the outcome model's, and the rules of Table 4.
ORM = "best_of_n_orm"
SCORING_RULES = (
    "neutral_positive_product",
    "neutral_positive_minimum",
    "neutral_negative_product",
    "neutral_negative_minimum",
)
METHOD_TITLES = {
    "best_of_n": "best-of-N",
    ORM: "best-of-N, ORM",
    "lead_over_orm": "lead over ORM",
    "majority": "majority vote",
    "weighted": "weighted vote",
    "pass_at_n": "pass@N",
}


@dataclasses.dataclass
class Summary:
    """The figures of one file, or of a difference, with notes on what was assumed or left out.

    Attributes:
      figures: By table, and then by N or by name.
      are_paths: Whether the rows are paths through a tree of rated steps.
      accuracies: By method and then by N. Like `pass_rates` and `excess_lengths`, each array has
        one value a problem, so that two files can be paired.
    """

    source: str = ""
    samples: Samples = dataclasses.field(default_factory=Samples)
    threshold: Threshold = DEFAULT_THRESHOLD
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    are_paths: bool = False
    accuracies: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    pools: list[Pool] = dataclasses.field(default_factory=list)
    pass_rates: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    excess_lengths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    @property
    def labelled(self) -> list[Solution]:
        return list(self.samples.labelled.values())

    @property
    def uses_threshold(self) -> bool:
        return bool(self.figures.keys() & AT_A_THRESHOLD)

    @property
    def all_notes(self) -> list[str]:
        """The notes, after a line on the threshold if a figure uses it."""
        return [str(self.threshold), *self.notes] if self.uses_threshold else self.notes

    @contextlib.contextmanager
    def attempt(self, table: str) -> Iterator[None]:
        """Turns a refusal inside the block into a note on what the table lacks."""
        try:
            yield
        except UserError as reason:
            if (note := f"Left out of {table}: {reason}") not in self.notes:
                self.notes.append(note)

    def add_steps(self, runs: Runs, thresholds: Sequence[float], minus: Runs | None = None) -> None:
        """Adds the first-error figures and step metrics of one run a seed, less those of `minus`.

        Each run has its own threshold. If one of them is NaN, there are no first-error figures.
        """
        if not np.isnan(thresholds).any():
            with self.attempt("first_error"):
                found = first_error.first_error_metrics(runs, thresholds, minus)
                self.figures["first_error"] = found
                if "f1" not in found:
                    self.notes.append("No F1: it needs both flawed and clean solutions.")
            self.add_processbench(runs, thresholds, minus)
            if any(map(prmbench.category_of, runs[0])):
                with self.attempt("prmbench"):
                    self.figures["prmbench"] = prmbench.prmbench_scores(runs, thresholds, minus)
                    self.notes += [] if minus else prmbench.prmbench_caveats(runs[0])
        for name in steps.METRICS:
            with self.attempt("steps"):
                estimate = steps.step_metric(name, runs, minus)
                self.figures.setdefault("steps", {})[name] = estimate
        if "auroc" in self.figures.get("steps", {}):
            self.figures["steps"] |= pairs.pair_figures(runs, minus)

    def add_processbench(
        self, runs: Runs, thresholds: Sequence[float], minus: Runs | None = None
    ) -> None:
        """Adds ProcessBench's table, if the rows are that benchmark's."""
        if all(map(first_error.subsets, [*runs, *(minus or ())])):
            with self.attempt("processbench"):
                scores = first_error.processbench_scores(runs, thresholds, minus)
                self.figures["processbench"] = scores
            self.notes += [] if minus else first_error.processbench_caveats(runs[0])

    def add_accuracies(self, estimate: Callable[[np.ndarray], Estimate]) -> None:
        """Turns `accuracies` into figures: on all problems, and by quintile of `pass_rates`."""

        def curves(names: list[str], chosen: np.ndarray | slice) -> dict[str, Any]:
            return {
                name: {n: estimate(values[chosen]) for n, values in self.accuracies[name].items()}
                for name in names
            }

        methods = [name for name in self.accuracies if name not in SCORING_RULES]
        self.figures |= curves(methods, slice(None))
        if rules := [name for name in self.accuracies if name in SCORING_RULES]:
            self.figures["scoring_rules"] = curves(rules, slice(None))
        # With N = 1 alone, each quintile's accuracy would only repeat its pass rate.
        if len(self.pass_rates) >= QUINTILES and set(self.accuracies[methods[0]]) != {"1"}:
            quintiles = pass_rate_quintiles(self.pass_rates)
            self.figures["quintiles"] = [
                {"problems": int(inside.sum()), "pass_rate": float(self.pass_rates[inside].mean())}
                | curves(methods, inside)
                for inside in (quintiles == quintile for quintile in range(QUINTILES))
            ]


class Evaluation(NamedTuple):
    """The figures of one or more files.

    Attributes:
      files: Each file's own figures, by its name.
      across: The difference of each pair of files. Files that are the subsets of one benchmark are
        joined instead, under `ALL_FILES`.
    """

    files: dict[str, Summary]
    across: dict[str, Summary]
