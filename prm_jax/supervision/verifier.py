"""A generative verifier, as in GenRM (arXiv 2408.15240): the language model says Yes or No.

A question follows each step, and the loss is the language model's own on the answer's token, up to
the first error. A step's score is P(Yes) / (P(Yes) + P(No)). Where a step has a rationale, the
model also learns to write it, and to answer after it.
"""

import numpy as np

from prm_jax.model.readout import VERDICT_CLASSES
from prm_jax.records import Solution
from prm_jax.supervision import Readout, Supervision, Targets, process


def build(
    question: str = "Is this step right?\n",
    rationales: str = "rationales",
    neutral: str = "positive",
    aggregate: str = "product",
) -> Supervision:
    """Returns supervision of the language model's own verdicts. `neutral` is as for `process`.

    Args:
      rationales: The key under which a row has a text or null for each step, or else one text
        about its first wrong step.
    """
    plain = process.build(classes=2, neutral=neutral)

    def targets(solution: Solution) -> Targets:
        value, weight = plain.targets(solution)
        return Targets(np.pad(value, [(0, 0), (0, 1)]), weight)  # No other token is ever right.

    def texts(solution: Solution) -> list[str | None]:
        given, steps = solution.extra.get(rationales), range(len(solution.steps))
        if isinstance(given, str | None):
            return [given if step == solution.first_error else None for step in steps]
        is_list = isinstance(given, list | tuple) and len(given) == len(steps)
        if not is_list or not all(isinstance(text, str | None) for text in given):
            raise solution.error(f"`{rationales}` must hold a text or null for each step")
        return list(given)

    readout = Readout(VERDICT_CLASSES, aggregate=aggregate, head="verdict", question=question)
    return Supervision(targets, readout, rationales=texts)
