"""How much of GSM8K takes placed mistakes and sub-tasks, with an audit of all that comes out.

python -m benchmarks.gsm8k_coverage FILE [SOCRATIC_FILE]

The audit shares no code with the task: it reads each calculation again, in floating point.
"""

import collections
import math
import random
import re
import sys
from collections.abc import Iterator, Sequence

from prm_jax import plugins
from prm_jax.records import Solution
from prm_jax.tasks import MISTAKES, Task

_NOTE = re.compile(r"<<([^=]*)=([^>]*)>>")
_PLAIN_EQUATION = re.compile(
    r"(?<![-+*/(\d.] )(?<![^ ])((?:[\d.]+ ?[-+*/] ?)+[\d.]+) ?= ?(-?[\d.]*\d)"
)


def measure(task: Task, references: Sequence[Solution]) -> collections.Counter[str]:
    assert task.fallible_steps and task.with_mistakes and task.decompose
    rng, counts = random.Random(0), collections.Counter[str]()
    for reference in references:
        fallible = task.fallible_steps(reference)
        counts["references"] += 1
        counts["calculations"] += reference.extra["difficulty"]
        counts["fallible calculations"] += len(fallible)
        counts["references with a fallible step"] += bool(fallible)
        for kind in MISTAKES if fallible else ():
            for name, steps in (("one", [rng.choice(fallible)]), ("every", fallible)):
                if wrong := task.with_mistakes(reference, dict.fromkeys(steps, kind), rng):
                    counts[f"took a {kind} in {name} fallible step"] += 1
                    counts.update(f"FAULT: {fault}" for fault in set(_faults(reference, wrong)))
        subtasks = task.decompose(reference)
        counts["references of three calculations or more"] += reference.extra["difficulty"] >= 3
        counts["references with sub-tasks"] += bool(subtasks)
        for one in subtasks:
            counts["sub-tasks"] += 1
            counts["sub-tasks with a fallible step"] += bool(task.fallible_steps(one))
            results = [float(result) for _, result in _NOTE.findall(" ".join(one.steps))]
            if results[-1] != float(one.gold_answer or "nan"):
                counts["FAULT: a sub-task's answer is not its last result"] += 1
    return counts


def _faults(reference: Solution, wrong: Solution) -> Iterator[str]:
    assert wrong.labels
    for old, new, label in zip(reference.steps, wrong.steps, wrong.labels, strict=True):
        if new == old and label:
            continue
        if _all_hold(_NOTE.findall(new)) != bool(label):
            yield "an annotation disagrees with its label"
        was, now = _plain_equations(old), _plain_equations(new)
        if was and _all_hold(was) and _all_hold(now) != bool(label):
            yield "an equation in the prose disagrees with its label"
    answer = float(wrong.steps[-1].removeprefix("A: "))
    if answer != float(_NOTE.findall(" ".join(wrong.steps))[-1][1]):
        yield "the answer is not the last result"
    if answer == float(reference.gold_answer or "nan"):
        yield "the answer is still right"


def _plain_equations(step: str) -> list[tuple[str, str]]:
    prose = re.sub(r"\$|(?<=\d),(?=\d{3})", "", _NOTE.sub("", step))
    return _PLAIN_EQUATION.findall(
        re.sub(r"(?<=\d) ?[x×] ?(?=[\d.])", "*", prose).replace("–", "-")
    )


def _all_hold(equations: Sequence[tuple[str, str]]) -> bool:
    return all(math.isclose(_value(left), float(right)) for left, right in equations)


def _value(text: str) -> float:
    text = text.replace(" ", "")
    while inner := re.search(r"\(([^()]*)\)", text):
        text = f"{text[: inner.start()]}{_value(inner[1]):.15f}{text[inner.end() :]}"
    total, term = 0.0, 0.0
    for sign, digits in re.findall(r"([-+*/]?)(-?[\d.]*\d)", text):
        number = float(digits)
        if sign in ("*", "/"):
            term = term * number if sign == "*" else term / number
        else:
            total, term = total + term, -number if sign == "-" else number
    return total + term


def main(train: str, socratic: str = "") -> None:
    whole = {"validation_fraction": 0, "test_fraction": 0}
    task = plugins.build("tasks", "gsm8k", train=train, socratic=socratic, **whole)
    for name, count in sorted(measure(task, task.references("train", 0, 0, ())).items()):
        print(f"{count:7,}  {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
