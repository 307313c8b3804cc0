"""The reward objective: from solutions to rows, and from rows to a supervision's loss."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from prm_jax.data.corpus import Corpus, Selection
from prm_jax.data.packing import AnyArray, Row, Tokens, power_of_two
from prm_jax.data.rendering import Rendered, Renderer
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.heads import own_weights, reward_outputs
from prm_jax.model.readout import Head
from prm_jax.model.shapes import BxNxC, Scalar
from prm_jax.records import Solution
from prm_jax.supervision import Compared, Predictions, Supervision
from prm_jax.training.batches import Examples, NothingToLearnError, training_rows
from prm_jax.training.groups import grouped
from prm_jax.training.settings import TrainSettings
from prm_jax.training.targets import step_targets
from prm_jax.training.update import named_sums

_LEAST_SIZE = 32


class RewardBatch(NamedTuple):
    """Packed rows for a reward model. Solutions share logits, and keep their own targets."""

    tokens: Tokens
    reads: AnyArray  # [rows, reads]: the tokens at which the head is computed, each once.
    read_of: AnyArray  # [rows, solutions, positions]: an index into `reads`.
    target: AnyArray  # [rows, solutions, positions, ...]
    weight: AnyArray  # [rows, solutions, positions]
    ends_step: AnyArray  # [rows, solutions, positions]
    spans: AnyArray = None  # [rows, reads]: the length of each step, if the head reads its mean.
    group: AnyArray = None  # [rows, solutions], if the loss compares solutions.
    parent: AnyArray = None  # [rows, length]: as in a `LanguageBatch`, if there are rationales.
    token_weight: AnyArray = None  # [rows, length]: the weight of each token of a rationale.


@dataclasses.dataclass(frozen=True)
class RewardLoss:
    """A supervision's loss as a function of the weights and a batch of packed rows."""

    decoder: Decoder
    supervision: Supervision

    def __call__(self, params: Params, batch: RewardBatch) -> Scalar | tuple[Scalar, Any]:
        return self.supervised(params, self.outputs(params, batch), batch)

    def supervised(self, params: Params, outputs: BxNxC, batch: Any) -> Any:
        """Returns the supervision's loss on the head's outputs, with any penalty on its weights."""
        loss, head = self.supervision.loss, self.supervision.readout.head
        by_row = _by_row(outputs, batch)
        if self.supervision.compares:  # Row by row, so that pairs stay few and on one device.
            result = jax.tree.map(lambda x: x.sum(0), jax.vmap(loss)(by_row))
        else:
            result = loss(jax.tree.map(_merge_leading_axes, by_row))
        if not isinstance(head, Head) or not head.penalty:
            return result
        sums, penalty = named_sums(result), batch.weight.sum() * head.penalty(own_weights(params))
        return sums.pop("loss") + penalty, sums | {"penalty": penalty}

    def outputs(self, params: Params, batch: RewardBatch) -> BxNxC:
        """Returns the head's outputs at each row's reads."""
        readout = self.supervision.readout
        return reward_outputs(self.decoder, readout, params, batch.tokens, batch.reads, batch.spans)

    def predictions(self, params: Params, batch: RewardBatch) -> Predictions:
        """Returns the model's logits and the targets by solution, however they were packed."""
        return jax.tree.map(_merge_leading_axes, _by_row(self.outputs(params, batch), batch))

    def retargeted(self, params: Params, batch: RewardBatch, progress: Scalar) -> RewardBatch:
        """Returns all micro-batches with the targets that the supervision sets over them."""
        if self.supervision.retarget is None:
            return batch
        if len(batch.weight) == 1:  # Without a loop, XLA can share this pass with the loss's.
            whole = self.predictions(params, jax.tree.map(lambda x: x[0], batch))
        else:
            parts = jax.lax.map(lambda part: self.predictions(params, part), batch)
            whole = jax.tree.map(_merge_leading_axes, parts)
        target = self.supervision.retarget(whole, progress)
        return batch._replace(target=jnp.reshape(target, batch.target.shape))


def _by_row(outputs: BxNxC, batch: RewardBatch) -> Any:
    logits = jax.vmap(lambda row, read_of: row[read_of])(outputs, batch.read_of)
    return as_predictions(logits, batch.target, batch.weight, batch.ends_step, batch.group)


def as_predictions(*fields: AnyArray) -> Any:
    """Returns the fields of `Compared` as that, or as `Predictions` if there is no group."""
    return Predictions(*fields[:-1]) if fields[-1] is None else Compared(*fields)


def _merge_leading_axes(x: AnyArray) -> AnyArray:
    return x.reshape(-1, *x.shape[2:])


def reward_examples(
    solutions: Sequence[Solution] | Corpus,
    renderer: Renderer,
    supervision: Supervision,
    settings: TrainSettings,
    seed: int = 0,
    context: int = sys.maxsize,
    variant: object = None,
) -> Examples:
    """Returns the solutions packed for a model with that `context`, and what is left out.

    All variants get the same batches, unless they compare solutions, or `settings.drop_tails` lets
    targets shape them. `variant` is as for `step_targets`.
    """
    limit = settings.max_length or context
    corpus = solutions if isinstance(solutions, Corpus) else Corpus(solutions)
    tokens = corpus.tokens(renderer)
    targets = step_targets(corpus, tokens, supervision, variant, limit, settings.drop_tails)
    if not targets.columns["weight"].values.any():
        raise NothingToLearnError(
            f"Nothing to learn from in {corpus.size} solutions: {targets.notes}. Process "
            "supervision and `outcome_from_steps` need `labels`, `outcome` needs `correct` or "
            f"`gold_answer`, and all need a step within {limit} tokens."
        )
    kept, values, weights = (targets.columns[name] for name in ("solution", "value", "weight"))
    rendered = Selection(tokens, kept.values, np.diff(weights.starts))
    tally, sources, groups = dict(targets.notes), np.arange(len(rendered)), None
    if supervision.compares:
        by_prefix = supervision.compares == "prefix"
        packing, sources, groups, counts = grouped(rendered, weights, by_prefix, settings, seed)
        rendered = cast(Selection, packing.rendered)
        tally |= counts
    else:
        packing = training_rows(rendered, settings, seed, corpus.store)
    at_tokens, pooled = supervision.trains_at == "tokens", supervision.readout.reads_means
    positions: list[int] = (
        rendered.lengths - rendered.prompt_lengths if at_tokens else rendered.steps
    ).tolist()

    @functools.cache
    def sizes(length: int) -> tuple[tuple[int, int], int]:
        """Returns the (solutions, positions) and the reads that rows of up to `length` need."""
        rows = zip(packing.rows, packing.row_lengths, strict=True)
        counted = [[positions[index] for index, _ in row] for row, own in rows if own <= length]
        # Rounded up, so that the many data sets of an ablation share few compiled shapes.
        solutions, longest, reads = (
            power_of_two(max([_LEAST_SIZE, *map(measure, counted)])) for measure in (len, max, sum)
        )
        return (solutions, longest), reads if pooled else min(reads, length)

    def arrays(row: Row, length: int = packing.length) -> RewardBatch:
        tokens, paths = packing.lay_out(row, length)
        shape, most_reads = sizes(length)
        token_at = np.zeros(shape, np.int64)
        present = np.zeros(shape, bool)
        target = np.zeros(shape + values.values.shape[1:], np.float32)
        weight = np.zeros(shape, np.float32)
        ends_step, group = np.zeros(shape, bool), np.full(shape[0], -1, np.int32)
        for slot, ((index, _), path) in enumerate(zip(row, paths, strict=True)):
            at, step, is_end = _positions(rendered[index], at_tokens)
            part = np.s_[slot, : len(at)]
            token_at[part], present[part], ends_step[part] = path[at], True, is_end
            if pooled:  # Steps of different lengths can end at one token.
                token_at[part] += length * rendered[index].step_lengths
            target[part], weight[part] = values[sources[index]][step], weights[sources[index]][step]
            if supervision.compares == "prefix":
                weight[part] *= step == step[-1]
            group[slot] = 0 if groups is None else groups[index]
        if supervision.averages_over == "solutions":
            weight /= np.where(weight.any(-1), weight.sum(-1), 1)[:, None]
        distinct = np.unique(token_at[present])
        spans, reads = np.zeros((2, most_reads), np.int32)
        spans[: len(distinct)], reads[: len(distinct)] = np.divmod(distinct, length)
        read_of = np.searchsorted(distinct, token_at).astype(np.int32)
        batch = RewardBatch(tokens, reads, read_of, target, weight, ends_step)
        batch = batch._replace(group=group) if supervision.compares else batch
        return batch._replace(spans=spans) if pooled else batch

    digest = rendered.digest + targets.digest
    return Examples(packing, arrays, tally, lambda i: corpus.origin(rendered.indices[i]), digest)


def _positions(rendered: Rendered, at_tokens: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the trained positions, the step of each, and whether it is that step's end."""
    ends = np.array(rendered.step_ends)
    at = np.arange(len(rendered.prompt), ends[-1] + 1) if at_tokens else ends
    step = np.searchsorted(ends, at)
    return at, step, ends[step] == at
