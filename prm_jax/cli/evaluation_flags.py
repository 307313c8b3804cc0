"""What `evaluate` and `report` share: the flags that turn scored files into figures."""

import itertools
import os
from collections.abc import Mapping
from typing import NamedTuple

from absl import flags

from prm_jax.aggregates import AGGREGATES
from prm_jax.cli.data_flags import define_reading_flags, read_options
from prm_jax.cli.flag_set import FlagSet
from prm_jax.data import containers, readers
from prm_jax.errors import UserError
from prm_jax.evaluation import best_threshold, processbench
from prm_jax.evaluation.comparison import difference, joined_processbench
from prm_jax.evaluation.summarising import summarise_source
from prm_jax.evaluation.summary import Summary

SCORED_FILES = "A scored file or a glob. Several, between commas, are also compared in pairs."
ALL_FILES = "all files"


class Evaluated(NamedTuple):
    """Attributes:
    across: The difference of each pair of files. Files that are the subsets of one benchmark are
      added up instead, under `ALL_FILES`.
    """

    files: dict[str, Summary]
    across: dict[str, Summary]
    threshold: float
    threshold_origin: str


def define_evaluation_flags(flag_set: FlagSet) -> None:
    add = flag_set.under("The figures")
    add("n", str, "The Ns of best-of-N, as in 1,2,4. By default, powers of two up to a whole pool.")
    purpose = "How step scores become a solution's score. By default, each `score` as it stands."
    add("aggregate", str, purpose, choices=AGGREGATES)
    add("threshold", 0.5, "The first step that scores below this is the predicted error.")
    purpose = (
        "A scored, labelled file on which to choose the threshold with the best F1. Of "
        "ProcessBench, only the GSM8K subset is used."
    )
    add("threshold_from", "", purpose)
    define_reading_flags(flag_set)


def named_sources(data: str) -> dict[str, str]:
    """Each source under a name of its own, even if it is given twice."""
    sources = [source.strip() for source in data.split(",")]
    if len(sources) > 1 and os.path.isfile(data):
        sources = [data]
    if not all(sources):
        raise UserError(f"--data={data} has an empty name in it.")
    return {f"{s} ({i + 1})" if s in sources[:i] else s: s for i, s in enumerate(sources)}


def evaluate_sources(flag_values: flags.FlagValues, sources: Mapping[str, str]) -> Evaluated:
    ns, options = _sample_counts(flag_values.n), read_options(flag_values)
    threshold, origin = _threshold(flag_values, list(sources.values()))
    files = {
        name: summarise_source(source, options, ns, flag_values.aggregate, threshold)
        for name, source in sources.items()
    }
    if whole := joined_processbench(list(files.values()), threshold):
        return Evaluated(files, {ALL_FILES: whole}, threshold, origin)
    pairs = itertools.combinations(files, 2)
    across = {f"{a} - {b}": difference(files[a], files[b], threshold) for a, b in pairs}
    return Evaluated(files, across, threshold, origin)


def _sample_counts(typed: str | None) -> list[int] | None:
    if typed is None:
        return None
    texts = [text.strip() for text in typed.split(",")]
    if not all(text.isdecimal() and int(text) > 0 for text in texts):
        raise UserError(f"--n takes whole numbers from 1, as in --n=1,2,4; got {typed!r}.")
    return sorted({int(text) for text in texts})


def _threshold(flag_values: flags.FlagValues, sources: list[str]) -> tuple[float, str]:
    """The threshold, and where it came from."""
    given, other = flag_values["threshold"].present, flag_values.threshold_from
    if not other:
        if not 0 <= flag_values.threshold <= 1:
            raise UserError(f"--threshold lies between 0 and 1; got {flag_values.threshold}.")
        return flag_values.threshold, "given by --threshold" if given else "the default, not tuned"
    if given:
        raise UserError("Pass --threshold or --threshold_from, not both.")
    solutions, source = readers.read(other, read_options(flag_values)).solutions, other
    if tuning := processbench.subsets(solutions).get(processbench.TUNING_SUBSET):
        solutions, source = tuning, f"the GSM8K subset in {other}"
    if _fingerprints([other]) & _fingerprints(sources):
        source += ", whose own figures are therefore optimistic"
    return best_threshold(solutions), f"tuned for F1 on {source}"


def _fingerprints(sources: list[str]) -> set[str]:
    return {readers.fingerprint(part) for s in sources for part in containers.parts_of(s)}
