"""The settings of a language model that scores."""

import dataclasses
from typing import Literal

from prm_jax.aggregates import AGGREGATES
from prm_jax.errors import UserError, unknown_name
from prm_jax.generation.generator import check_samples
from prm_jax.generation.sampler import SampleSettings
from prm_jax.model.checks import check_fields
from prm_jax.scoring import judge_prompts


@dataclasses.dataclass(frozen=True)
class JudgeSettings:
    """How a language model scores solutions.

    Attributes:
      kind: A `critic` reads a whole solution and names its first wrong step. `yes_no` takes the
        probability of yes against no at each step.
      votes: How many critiques, or rationales for each step, are sampled.
      rationale: With `yes_no`, the model checks each step in words before it is asked.
      prompt: Your own prompt or its file, with {problem} and {steps} in it.
      greedy: A single critique or rationale takes the likeliest token. Several are always sampled.
      aggregate: How step scores become a solution's score. By default `yes_no` takes their
        product, and a critic gives the share of its critiques that find no error.
    """

    kind: Literal["critic", "yes_no"] = "critic"
    votes: int = 1
    rationale: bool = False
    prompt: str = dataclasses.field(default="", compare=False)  # Known by its fingerprint.
    greedy: bool = True
    aggregate: str = ""

    def __post_init__(self) -> None:
        check_fields(self)
        check_samples(self.votes, "votes")
        if self.aggregate and self.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", self.aggregate, AGGREGATES)
        if self.kind == "critic" and self.rationale:
            raise UserError("A critic always reasons first: `rationale` is for the kind yes_no.")
        if not self.writes and self.votes > 1:
            raise UserError("Without `rationale`, every vote of a yes_no judge would be the same.")
        if self.kind == "critic":
            judge_prompts.critic(self.prompt)
        elif self.prompt:
            judge_prompts.own_prompt(self.prompt)

    def check_sampling(self, sampling: SampleSettings) -> None:
        """Refuses a way of sampling that does not suit this judge."""
        if not sampling.temperature and self.votes > 1:
            raise UserError("At temperature 0 every vote would be the same.")
        if sampling.thinking == "on" and not self.writes:
            raise UserError("A yes_no judge thinks only in a rationale: also turn `rationale` on.")

    @property
    def writes(self) -> bool:
        """Whether the model writes any text."""
        return self.kind == "critic" or self.rationale

    @property
    def is_greedy(self) -> bool:
        return self.greedy and self.votes == 1

    @property
    def fingerprint(self) -> str:
        """The prompt's text, wherever its file lies."""
        is_named = self.prompt in ("", "instructions", "compact")
        return self.prompt if is_named else judge_prompts.own_prompt(self.prompt)
