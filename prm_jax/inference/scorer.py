"""Scores every step of every solution, with each shared prefix computed once."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
import tqdm
from jax import Array

from prm_jax.aggregates import aggregate
from prm_jax.data.packing import Packing, Tokens, pack
from prm_jax.data.rendering import Rendered
from prm_jax.errors import UserError
from prm_jax.model.folder import Model
from prm_jax.model.heads import Readout
from prm_jax.model.outputs import reward_outputs
from prm_jax.model.runtime import ROW_AXES
from prm_jax.records import Solution

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    """Attributes:
    max_length: The most tokens of a solution that are read. A longer one is marked `truncated`
      and scores 0.
    row_length: Tokens a row. Solutions that need more get rows twice as long, and so on, since
      attention makes long rows dear.
    batch_tokens: Tokens that a device computes at once. 0 suits the machine.
    packing: `tree` computes each shared prefix once; `flat` does not.
    """

    max_length: int = 8192
    row_length: int = dataclasses.field(default=2048, compare=False)
    batch_tokens: int = dataclasses.field(default=0, compare=False)
    packing: str = "tree"

    def __post_init__(self) -> None:
        if min(self.max_length, self.row_length) < 1 or self.batch_tokens < 0:
            raise UserError(f"Lengths must be positive: {self}.")
        if self.packing not in ("tree", "flat"):
            raise UserError(f"packing is 'tree' or 'flat', not {self.packing!r}.")

    def tokens_at_once(self) -> int:
        return self.batch_tokens or (2048 if jax.default_backend() == "cpu" else 32768)


def score(
    model: Model, solutions: Iterable[Solution], settings: ScoreSettings | None = None
) -> list[Solution]:
    """The solutions, in the same order, with `step_scores` and `score`."""
    solutions, settings = list(solutions), settings or ScoreSettings()
    if model.readout is None:
        raise UserError("This model has no reward head.")
    # A pool repeats its likeliest solutions many times.
    distinct = {(one.problem, *one.steps): one for one in solutions}
    outputs = step_logits(model, list(distinct.values()), settings)
    scores_of = dict(zip(distinct, map(model.readout.step_scores, outputs), strict=True))
    scored = []
    for solution in solutions:
        read = scores_of[solution.problem, *solution.steps].tolist()
        unread = len(solution.steps) - len(read)
        step_scores = (*read, *[None] * unread)
        extra = {key: value for key, value in solution.extra.items() if key != "truncated"}
        scored.append(
            dataclasses.replace(
                solution,
                step_scores=step_scores,
                score=aggregate(step_scores, model.readout.aggregate),
                extra=extra | {"truncated": True} if unread else extra,
            )
        )
    if cut := sum("truncated" in solution.extra for solution in scored):
        _log.warning(
            f"{cut} of {len(scored)} solutions exceed max_length={settings.max_length}: "
            "they are marked `truncated`, and score 0."
        )
    if empty := sum(not solution.steps for solution in scored):
        _log.warning(f"{empty} of {len(scored)} solutions have no steps, and score 0.")
    return scored


def step_logits(
    model: Model, solutions: Sequence[Solution], settings: ScoreSettings
) -> list[np.ndarray]:
    """For each solution, the head's outputs at the steps that fit: [steps, classes]."""
    assert model.readout is not None
    rendered = [model.renderer.render(one).cut(settings.max_length) for one in solutions]
    groups = _by_row_length(rendered, settings)
    _check_lengths(model, [len(one) for one in rendered if one.step_ends])
    logits = [np.zeros((0, len(model.readout.classes)), np.float32)] * len(solutions)
    with tqdm.tqdm(desc="scoring", total=len(solutions), leave=False, disable=None) as progress:
        for length, indices in groups.items():
            packing = pack([rendered[i] for i in indices], length, share=settings.packing == "tree")
            for index, values in _run(model, packing.trimmed(), settings):
                if not np.isfinite(values).all():
                    raise solutions[indices[index]].error("the model's output is not finite")
                logits[indices[index]] = values
                progress.update()
    return logits


def _check_lengths(model: Model, lengths: list[int]) -> None:
    architecture = model.decoder.architecture
    architecture.check_length(max(lengths, default=0))
    if beyond := sum(length > architecture.max_positions for length in lengths):
        _log.warning(
            f"{beyond} solutions are longer than the {architecture.max_positions} positions that "
            "the model was made for, so their late steps' scores may mean little."
        )


def _by_row_length(rendered: Sequence[Rendered], settings: ScoreSettings) -> dict[int, list[int]]:
    """A problem's solutions stay together, to share their prefixes, in rows that fit them all."""
    problems: dict[bytes, list[int]] = {}
    for index, one in enumerate(rendered):
        if one.step_ends:
            problems.setdefault(one.prompt.tobytes(), []).append(index)
    groups: dict[int, list[int]] = {}
    for indices in problems.values():
        longest = max(len(rendered[index]) for index in indices)
        length = settings.row_length * _power_of_two(-(-longest // settings.row_length))
        groups.setdefault(min(length, settings.max_length), []).extend(indices)
    return groups


def _run(
    model: Model, packing: Packing, settings: ScoreSettings
) -> Iterator[tuple[int, np.ndarray]]:
    runtime, readout = model.decoder.runtime, model.readout
    assert readout is not None
    places = [_places(one, readout) for one in packing.rendered]
    size = max(1, settings.tokens_at_once() // packing.length) * runtime.row_shards
    size = min(size, runtime.round_rows(len(packing.rows)))
    most_places = max(sum(len(places[index]) for index, _ in row) for row in packing.rows)
    most_reads = min(_power_of_two(most_places), packing.length)
    # The aggregate plays no part here, and must not cost a compilation.
    static = Readout(readout.classes, readout.classes, head=readout.head, scale=readout.scale)

    def start(first: int) -> tuple[Array, list[tuple[int, int, np.ndarray]]]:
        rows = [*packing.rows[first : first + size], *[()] * size][:size]
        laid_out, wanted = [], []
        reads = np.zeros((size, most_reads), np.int32)
        for at, row in enumerate(rows):
            tokens, paths = packing.lay_out(row)
            laid_out.append(tokens)
            read = {i: path[places[i]] for (i, _), path in zip(row, paths, strict=True)}
            distinct = np.unique(np.concatenate([[], *read.values()]))
            reads[at, : len(distinct)] = distinct
            wanted += [(index, at, np.searchsorted(distinct, own)) for index, own in read.items()]
        batch = (Tokens(*map(np.stack, zip(*laid_out, strict=True))), reads)
        batch = jax.device_put(batch, runtime.sharding(ROW_AXES))
        return _outputs(model.decoder, static, model.params, *batch), wanted

    running = start(0)
    for following in range(size, len(packing.rows) + size, size):
        on_device, wanted = running
        if following < len(packing.rows):
            running = start(following)  # Laid out while the devices work on this batch.
        outputs = np.asarray(on_device)
        for index, row, reads in wanted:
            ends = np.searchsorted(places[index], packing.rendered[index].step_ends)
            yield index, np.add.reduceat(outputs[row, reads], [0, *(ends[:-1] + 1)])


def _places(rendered: Rendered, readout: Readout) -> np.ndarray:
    """The positions that are read. A step's output is the sum over those that lie in it."""
    if readout.rewards_tokens:
        return np.arange(len(rendered.prompt), rendered.step_ends[-1] + 1)
    return np.array(rendered.step_ends)


_outputs = jax.jit(reward_outputs, static_argnums=(0, 1))


def _power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()
