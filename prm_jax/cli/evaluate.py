"""Prints what scored files allow: best-of-N, votes, pass@N, first error and step metrics.

prm-jax evaluate --data=SCORED[,SCORED...] [--n=1,2,4] [--aggregate=product] [--threshold=0.5]
"""

import itertools
import json
import os
from collections.abc import Callable
from typing import Any

from absl import flags

from prm_jax.aggregates import AGGREGATES
from prm_jax.cli.data_flags import define_data_flags, read_options
from prm_jax.data import containers, readers
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation import best_threshold, formatting, processbench
from prm_jax.evaluation.comparison import difference, joined_processbench
from prm_jax.evaluation.summary import summarise_source
from prm_jax.evaluation.tables import Summary

_HELP = {
    "data": "A file or a glob. Several, between commas, are also compared in pairs.",
    "n": "The numbers of samples to choose among. By default, powers of two up to a whole pool.",
    "aggregate": f"Replace each `score` by this of its step scores: {', '.join(AGGREGATES)}.",
    "threshold": "The first step that scores below this is the predicted error.",
    "threshold_from": "A scored, labelled file on which to choose the threshold with the best F1. "
    "Of ProcessBench, only the GSM8K subset is used.",
    "json": "Print JSON in place of tables.",
}


def define_flags(flag_values: flags.FlagValues) -> None:
    def define(definer: Callable[..., object], name: str, default: object = None) -> None:
        definer(name, default, _HELP[name], flag_values=flag_values, required=name == "data")

    define(flags.DEFINE_string, "data")
    define(flags.DEFINE_list, "n")
    define(flags.DEFINE_string, "aggregate")
    define(flags.DEFINE_float, "threshold", 0.5)
    define(flags.DEFINE_string, "threshold_from")
    define(flags.DEFINE_bool, "json", False)
    define_data_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    sources, ns, options = (
        named_sources(flag_values.data),
        sample_counts(flag_values.n),
        read_options(flag_values),
    )
    if flag_values.aggregate not in (None, *AGGREGATES):
        raise unknown_name("aggregate", flag_values.aggregate, AGGREGATES)
    threshold, threshold_source = chosen_threshold(flag_values, list(sources.values()))
    summaries = {
        name: summarise_source(source, options, ns, flag_values.aggregate, threshold)
        for name, source in sources.items()
    }
    for name, summary in summaries.items():
        if not summary.figures:
            raise UserError(f"{name} allows no figure. {' '.join(summary.notes)}")
    # Files that are the subsets of one benchmark are added up, and not compared.
    whole = joined_processbench(list(summaries.values()), threshold)
    joined = {"all files": whole} if whole else {}
    differences = {
        f"{a} - {b}": difference(summaries[a], summaries[b], threshold)
        for a, b in itertools.combinations(() if whole else summaries, 2)
    }

    def as_json(group: dict[str, Summary]) -> dict[str, Any]:
        return {k: formatting.as_json(v, threshold, threshold_source) for k, v in group.items()}

    if not flag_values.json:
        for name, summary in (summaries | joined | differences).items():
            print(formatting.as_text(name, summary, threshold, threshold_source), end="\n\n")
        print("Percentages, with 95% intervals over problems. Differences are paired.")
    elif len(summaries) > 1:
        report = {"files": as_json(summaries), "differences": as_json(differences)}
        if whole:
            report["joined"] = formatting.as_json(whole, threshold, threshold_source)
        print(json.dumps(report, indent=2))
    else:
        print(json.dumps(*as_json(summaries).values(), indent=2))


def named_sources(data: str) -> dict[str, str]:
    """Each source under a name of its own, even if it is given twice."""
    sources = [source.strip() for source in data.split(",")]
    if len(sources) > 1 and os.path.isfile(data):
        sources = [data]
    if not all(sources):
        raise UserError(f"--data={data} has an empty name in it.")
    return {f"{s} ({i + 1})" if s in sources[:i] else s: s for i, s in enumerate(sources)}


def sample_counts(texts: list[str] | None) -> list[int] | None:
    if texts is None:
        return None
    if not texts or not all(text.isdecimal() and int(text) > 0 for text in texts):
        raise UserError(
            f"--n takes whole numbers from 1, as in --n=1,2,4; got {','.join(texts)!r}."
        )
    return sorted({int(text) for text in texts})


def chosen_threshold(flag_values: flags.FlagValues, sources: list[str]) -> tuple[float, str]:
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
