"""Counts what a data file holds, and what training on it would leave out.

prm-jax check --data=FILE [--tokenizer=NAME --max_length=N] [--show=ROW] [--against=FILE] [--json]
"""

import collections
import dataclasses
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from absl import flags

from prm_jax.cli.data_flags import define_data_flags, read_options
from prm_jax.data import readers
from prm_jax.data.packing import pack
from prm_jax.data.readers.context import LABEL_CLASSES, weighted_classes
from prm_jax.data.rendering import Renderer, Template, unescape
from prm_jax.data.splits import problem_key, shared_problems
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.errors import UserError
from prm_jax.records import Solution, label_class

Report = dict[str, Any]


def define_flags(flag_values: flags.FlagValues) -> None:
    shared: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("data", None, "A file, a glob or tfds:NAME/SPLIT.", required=True, **shared)
    flags.DEFINE_string("tokenizer", "", "A hub name or a folder. Adds token counts.", **shared)
    flags.DEFINE_integer("max_length", 2048, "Tokens in a row.", lower_bound=1, **shared)
    flags.DEFINE_string("delimiter", "", "Ends each step, in place of a blank line.", **shared)
    flags.DEFINE_integer("show", None, "Prints this solution, from 0.", lower_bound=0, **shared)
    flags.DEFINE_string("against", "", "Counts the problems shared with this file.", **shared)
    flags.DEFINE_bool("json", False, "Prints JSON.", **shared)
    define_data_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    for name in ("max_length", "delimiter"):
        if flag_values[name].present and not flag_values.tokenizer:
            raise UserError(f"--{name} needs --tokenizer.")
    options = read_options(flag_values)
    tally = readers.Tally()
    solutions = list(readers.stream(flag_values.data, options, tally))
    report = _counts(solutions, tally)
    renderer = None
    if flag_values.tokenizer:
        renderer = _renderer(flag_values.tokenizer, unescape(flag_values.delimiter))
        report |= _token_counts(solutions, renderer, flag_values.max_length)
    if flag_values.against:
        report["overlap"] = shared_problems(solutions, _problems(flag_values.against, options))
    shown = ""
    if (index := flag_values.show) is not None:
        if index >= len(solutions):
            raise UserError(f"--show={index}: the {len(solutions)} solutions count from 0.")
        shown = "\n".join(_show(solutions[index], renderer, flag_values.max_length))
    if flag_values.json:
        print(json.dumps(report | ({"show": shown} if shown else {}), indent=2))
    else:
        # A misspelt `labels` shows up here.
        other_keys = sorted({key for solution in solutions for key in solution.extra})
        report["other_keys"] = ", ".join(other_keys) or "none"
        print("\n".join(_lines(report)) + (shown and f"\n\n{shown}"))


def _renderer(tokenizer: str, delimiter: str) -> Renderer:
    from prm_jax.model import hub  # Slow to import, and needed only here.

    template, folder = Template(), hub.locate(tokenizer, weights=False)
    if (folder / "prm_jax.json").exists():
        from prm_jax.model.folder import read_description  # Imports JAX.

        template, _ = read_description(folder)
    template = dataclasses.replace(template, delimiter=delimiter or template.delimiter)
    return Renderer(load_tokenizer(folder), template)


def _counts(solutions: Sequence[Solution], tally: readers.Tally) -> Report:
    kept, after_error = _by_class(), _by_class()
    gold_answers: dict[str, set[str | None]] = collections.defaultdict(set)
    for solution in solutions:
        gold_answers[solution.problem].add(solution.gold_answer)
        first_error = solution.first_error
        for step, name in weighted_classes(solution):
            kept[name] += 1
            after_error[name] += first_error is not None and step > first_error
    respelt = len(gold_answers) - len(set(map(problem_key, gold_answers)))
    notes = tally.notes + collections.Counter(
        {
            "problems that repeat another but for spacing or case": respelt,
            "problems with several gold answers": sum(
                len(answers - {None}) > 1 for answers in gold_answers.values()
            ),
        }
    )
    return {
        "format": tally.format,
        "problems": len(gold_answers),
        "solutions": len(solutions),
        "solutions_with": {
            "steps": sum(bool(s.steps) for s in solutions),
            "labels": sum(any(s.weights) for s in solutions),
            "gold_answer": sum(s.gold_answer is not None for s in solutions),
            "score": sum(s.score is not None or bool(s.step_scores) for s in solutions),
        },
        "outcomes": {
            "right": sum(s.correct is True for s in solutions),
            "wrong": sum(s.correct is False for s in solutions),
            "ungraded": sum(s.correct is None for s in solutions),
        },
        "labels": dict(tally.labels),
        "labels_kept": kept,
        "labels_after_first_error": after_error,
        "steps_per_solution": _spread([len(s.steps) for s in solutions]),
        "skipped": dict(tally.skipped),
        "notes": dict(notes),
    }


def _token_counts(solutions: Sequence[Solution], renderer: Renderer, max_length: int) -> Report:
    lost, lengths, usable = _by_class(), [], []
    cut = unusable = 0
    for solution in solutions:
        if not solution.steps:
            continue
        whole = renderer.render(solution)
        fitting = whole.cut(max_length)
        steps_that_fit = len(fitting.step_ends)
        lengths.append(len(whole))
        cut += 0 < steps_that_fit < len(solution.steps)
        unusable += steps_that_fit == 0
        for step, name in weighted_classes(solution):
            lost[name] += step >= steps_that_fit
        if steps_that_fit:
            usable.append(fitting)
    packing = pack(usable, max_length)
    return {
        "tokens_per_solution": _spread(lengths),
        "length_limit": {
            "tokens": max_length,
            "solutions_cut": cut,
            "solutions_unusable": unusable,
        },
        "labels_lost_to_length": lost,
        "tokens": {"flat": packing.flat_tokens, "packed": packing.packed_tokens},
        "packing": {
            "rows": len(packing.rows),
            "fill": round(packing.fill, 4),
            "flat_over_packed": round(packing.flat_tokens / max(1, packing.packed_tokens), 2),
        },
    }


def _problems(source: str, options: readers.ReadOptions) -> set[str]:
    """A test set is usually in a public layout, but may share the options of `--data`."""
    try:
        return {solution.problem for solution in readers.stream(source)}
    except UserError:
        return {solution.problem for solution in readers.stream(source, options)}


def _show(solution: Solution, renderer: Renderer | None, max_length: int) -> Iterator[str]:
    yield f"{solution.origin}\nproblem: {solution.problem!r}\ngold answer: {solution.gold_answer}"
    texts = [repr(step) for step in solution.steps]
    if renderer:
        yield "Each step is scored at the token in ⟦ ⟧."
        rendered = renderer.render(solution)
        for step, (ids, end) in enumerate(
            zip(rendered.pieces[1:], rendered.step_ends, strict=True)
        ):
            before, scored = (renderer.tokenizer.decode(part) for part in (ids[:-1], ids[-1:]))
            place = f"token {end}" + (", past the length limit" if end >= max_length else "")
            texts[step] = f"{f'{before}⟦{scored}⟧'!r} ({place})"
    labels = solution.labels or (None,) * len(texts)
    for step, (text, label, weight) in enumerate(zip(texts, labels, solution.weights, strict=True)):
        name = "unlabelled" if label is None else label_class(label)
        name += f" {label:g}" if isinstance(label, float) and 0 < label < 1 else ""
        name += f", weight {weight:g}" if label is not None and weight != 1 else ""
        yield f"step {step + 1} [{name}]: {text}"


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    for key, value in report.items():
        if not isinstance(value, dict):
            items = [_figure(value)]
        elif key in ("skipped", "notes"):
            items = [f"{count:,} {reason}" for reason, count in value.items()] or ["none"]
        elif key.startswith("labels") and not any(report["labels"].values()):
            items = ["none"] if key == "labels" else []
        else:
            total = sum(value.values()) if key in ("labels", "labels_kept", "outcomes") else 0
            items = [
                "; ".join(
                    f"{name.replace('_', ' ')} {_figure(count)}"
                    + (f" ({count / total:.0%})" if total else "")
                    for name, count in value.items()
                )
            ]
        for index, item in enumerate(items):
            title = "" if index else key.replace("_", " ")
            yield f"{title:26}{item}"


def _figure(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)


def _by_class() -> dict[str, int]:
    return dict.fromkeys(LABEL_CLASSES, 0)


def _spread(lengths: Sequence[int]) -> dict[str, int]:
    ordered = sorted(lengths) or [0]
    return {
        "min": ordered[0],
        "median": statistics.median_low(ordered),
        "p99": ordered[len(ordered) * 99 // 100],
        "max": ordered[-1],
    }
