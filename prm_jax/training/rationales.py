"""Teaches a verifier to write a rationale for a step, and to give its verdict after it.

A rationale is a branch of its solution's tree: one more step, which begins with `CUE` and has the
label of the step before it. So the later steps never see it, and can be scored without writing.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from prm_jax.data.corpus import Corpus, Selection
from prm_jax.data.packing import Row
from prm_jax.data.rendering import Renderer
from prm_jax.model import heads
from prm_jax.model.decoder import Params
from prm_jax.model.shapes import Scalar
from prm_jax.records import Solution
from prm_jax.supervision import Supervision
from prm_jax.training.batches import Examples
from prm_jax.training.language import written_loss
from prm_jax.training.reward import RewardBatch, RewardLoss
from prm_jax.training.update import named_sums

CUE = "Check:"


@dataclasses.dataclass(frozen=True)
class RationaleLoss(RewardLoss):
    """The loss on the verdicts, plus each rationale's mean loss a token, from one pass."""

    def __call__(self, params: Params, batch: RewardBatch) -> Scalar | tuple[Scalar, Any]:
        if batch.token_weight is None:  # Held-out solutions may have no rationale.
            return super().__call__(params, batch)
        at = jnp.concatenate([batch.reads, batch.parent], 1)
        hidden = self.decoder.hidden(params, batch.tokens, at)
        asked, parents = jnp.split(hidden, [batch.reads.shape[1]], 1)
        outputs = heads.verdict_outputs(self.decoder, self.supervision.readout, params, asked)
        sums = named_sums(self.supervised(params, outputs, batch))
        written = written_loss(self.decoder, params, parents, batch.tokens.ids, batch.token_weight)
        return sums.pop("loss") + written, sums | {"rationale_loss": written}


def with_rationale(prefix: Solution, text: str) -> Solution:
    """Returns the branch in which `text` follows the prefix's last step."""
    return Solution(prefix.problem, (*prefix.steps, f"{CUE}{text}"), origin=prefix.origin)


def rationale_prompt(renderer: Renderer, prefix: Solution) -> np.ndarray:
    """Returns the tokens after which the model writes a rationale for the prefix's last step."""
    return renderer.render(with_rationale(prefix, "")).ids[: -len(renderer.delimiter_ids)]


def with_branches(corpus: Corpus, supervision: Supervision) -> Corpus:
    """Returns the corpus, and after it a branch for each trained step that has a rationale."""
    if not supervision.rationales:
        return corpus
    branches = []
    for one in corpus.read("rationales"):
        for step, text in enumerate(supervision.rationales(one)):
            if text and text.strip() and one.labels and supervision.targets(one).weight[step]:
                prefix = Solution(one.problem, one.steps[: step + 1], origin=one.origin)
                before = len(prefix.steps)
                labelled = dataclasses.replace(
                    with_rationale(prefix, f" {text.strip()}"),
                    labels=(*[None] * before, one.labels[step]),
                    label_weights=(*[0.0] * before, one.weights[step]),
                )
                branches.append(labelled)
    return Corpus([*corpus.read("rationales"), *branches], corpus.store) if branches else corpus


def with_token_weights(examples: Examples, first_branch: int, renderer: Renderer) -> Examples:
    """Adds the weights of the rationales' tokens. Branches begin at that index of the corpus."""
    packing, prefix = examples.packing, Solution("P", ("S",))
    assert isinstance(packing.rendered, Selection)
    is_branch = packing.rendered.indices >= first_branch
    # The cue is not taught: its first token stands where the verdict without a rationale does.
    cue = len(rationale_prompt(renderer, prefix)) - len(renderer.render(prefix))

    def arrays(row: Row, length: int = packing.length) -> RewardBatch:
        batch = examples.arrays(row, length)
        parent, weight = np.zeros(length, np.int32), np.zeros(length, np.float32)
        for slot, path in enumerate(packing.lay_out(row, length)[1]):
            parent[path[1:]] = path[:-1]
            if is_branch[index := row[slot].solution] and batch.weight[slot].any():
                written = path[cue - packing.rendered[index].step_lengths[-1] :]
                weight[written] += batch.weight[slot].sum() / len(written)
        return batch._replace(parent=parent, token_weight=weight)

    return dataclasses.replace(examples, arrays=arrays)
