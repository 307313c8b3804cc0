"""Problems and solutions, the records that every other package passes around."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, Literal

from prm_jax.errors import UserError

NEUTRAL: Final = "neutral"
LABEL_CLASSES = ("positive", NEUTRAL, "negative")

# The keys of `extra` that a scorer sets. The next scorer replaces them all.
SCORER_KEYS = (
    *("truncated", "step_uncertainty", "trained_on"),
    *("unreadable", "judge_replies", "judge_tokens"),
)
POLICY_REWARD = "policy_reward"  # The key of `extra` for what a policy's sample earned.

# The probability that a step is right (1.0, 0.0 or between), neutral, or unlabelled.
Label = float | Literal["neutral"] | None


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """A question for a generator. `extra` passes on to its solutions."""

    text: str
    gold_answer: str | None = None
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, slots=True)
class Solution:
    """One path from a problem to a last step: a row of the solutions file.

    Attributes:
      label_weights: How much each label counts; 1 each if absent. Solutions that share a rated
        step all carry its label, and exactly one of them gives it weight.
      final_answer: None before grading, and for a solution that gives no answer.
      step_scores: The probability that each step is right; None for a step past the length limit.
      extra: Keys of the row that have no meaning here. They are written back unchanged.
      origin: Where the row came from, such as `train.jsonl:12`, for messages.
    """

    problem: str
    steps: tuple[str, ...] = ()
    gold_answer: str | None = None
    labels: tuple[Label, ...] | None = None
    label_weights: tuple[float, ...] | None = None
    final_answer: str | None = None
    correct: bool | None = None
    step_scores: tuple[float | None, ...] | None = None
    score: float | None = None
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    origin: str = dataclasses.field(default="", compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.steps, str):  # Each character would count as a step.
            raise self.error("`steps` must be a sequence of texts, not one text")
        if not isinstance(self.steps, tuple):  # Steps are often a key, which a list cannot be.
            object.__setattr__(self, "steps", tuple(self.steps))
        for name in ("labels", "label_weights", "step_scores"):
            values = getattr(self, name)
            if values is not None and len(values) != len(self.steps):
                raise self.error(f"{len(self.steps)} steps but {len(values)} {name}")

    def error(self, cause: str) -> UserError:
        """Returns an error that says where this solution came from."""
        return UserError(f"{self.origin}: {cause}" if self.origin else cause)

    def scored(self, step_scores: Iterable[float | None], score: float, **marks: Any) -> "Solution":
        """Returns it with these scores, and with `marks` in place of any earlier `SCORER_KEYS`."""
        extra = {key: value for key, value in self.extra.items() if key not in SCORER_KEYS}
        extra |= {key: value for key, value in marks.items() if value is not None}
        return dataclasses.replace(self, step_scores=tuple(step_scores), score=score, extra=extra)

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each step's label, 0 where there is no label."""
        labels = self.labels or (None,) * len(self.steps)
        weights = self.label_weights or (1.0,) * len(self.steps)
        return tuple(0.0 if x is None else w for x, w in zip(labels, weights, strict=True))

    @property
    def first_error(self) -> int | None:
        """The index of the first step labelled wrong, if there is one. See `first_wrong`."""
        return first_wrong(self.labels)


def label_class(label: float | str) -> str:
    """Returns `positive`, `neutral` or `negative`. A probability counts as its likelier side."""
    if isinstance(label, str):
        return NEUTRAL
    return "positive" if label >= 0.5 else "negative"


def weighted_classes(solution: Solution) -> Iterator[tuple[int, str]]:
    """Yields the step index and the class of each label that has weight in this solution."""
    if solution.labels:
        for step, (label, weight) in enumerate(zip(solution.labels, solution.weights, strict=True)):
            if weight and label is not None:
                yield step, label_class(label)


def is_wrong(label: Label) -> bool:
    """Returns whether the label is negative, which a probability below 0.5 is."""
    return label is not None and label_class(label) == "negative"


def first_wrong(labels: Iterable[Label] | None) -> int | None:
    """Returns the index of the first wrong label, or None if no label is wrong."""
    return next((index for index, label in enumerate(labels or ()) if is_wrong(label)), None)


def by_problem(solutions: Iterable[Solution]) -> dict[str, list[Solution]]:
    """Returns the solutions grouped by problem text, both in order of first appearance."""
    groups: dict[str, list[Solution]] = {}
    for solution in solutions:
        groups.setdefault(solution.problem, []).append(solution)
    return groups
