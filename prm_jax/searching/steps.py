"""Extends beams by one step with a local model. A beam branches by copying its parent's cache."""

from collections.abc import Sequence

import jax
import numpy as np

from prm_jax.generation import decoding
from prm_jax.generation.decoding import NO_TOKEN, Start
from prm_jax.generation.end_tokens import ENDED, end_ids, step_automaton
from prm_jax.generation.sampler import SampleSettings
from prm_jax.model.model import Model
from prm_jax.searching.selection import Beam, SearchSettings
from prm_jax.system import allocator


class LocalBeams:
    """The beams of a batch of problems, one in each row of the decode loop.

    Args:
      streams: Each problem's index among all problems, from which its random numbers come.
    """

    def __init__(
        self,
        model: Model,
        prompts: Sequence[np.ndarray],
        streams: Sequence[int],
        settings: SearchSettings,
        sampling: SampleSettings,
        seed: int,
    ) -> None:
        architecture, runtime = model.decoder.architecture, model.decoder.runtime
        self._model, self._streams, self._n = model, streams, settings.n
        self._choice, self._ends = sampling.choice, end_ids(model.renderer)
        automaton = step_automaton(model.renderer, architecture.vocabulary)
        self._stops = runtime.put((np.array(self._ends, np.int32), automaton))
        self._key, self._round = jax.random.key(seed), 0
        self._step_tokens = min(settings.max_step_tokens, sampling.max_tokens)
        lengths = list(map(len, prompts))
        self._limits = [min(sampling.max_tokens, architecture.max_positions - x) for x in lengths]
        rows = range(len(prompts) * settings.n)
        self.ids: list[tuple[int, ...]] = [() for _ in rows]
        self._lookahead = [NO_TOKEN for _ in rows]
        computed = decoding.prefill(model, prompts, len(prompts))
        allocator.release_freed_memory()
        beams = decoding.fan_out(model.decoder, computed, self._n, sampling.max_tokens)
        self.state = self._branch(beams, [Start(row, 0, 0, 0) for row in rows])

    def grow(self, parents: dict[int, int]) -> dict[int, Beam]:
        """Returns, for each row in `parents`, the beam of its parent row with one more step.

        The token after each step is drawn at once, so that ending takes no round of its own. If it
        is no end token, the beam's children may not end there either: a child that draws an end
        token first takes that token instead, which is an exact draw given that the beam goes on.
        """
        model, runtime = self._model, self._model.decoder.runtime
        starts = [Start(row, 0, 0, limit=0) for row in range(len(self.ids))]
        for row, parent in parents.items():
            problem, number = divmod(row, self._n)
            limit = min(self._step_tokens, self._limits[problem] - len(self.ids[parent]))
            starts[row] = Start(
                parent, self._streams[problem], number, limit, self._lookahead[parent]
            )
        self.state = self._branch((self.state.hidden, self.state.cache), starts)
        self.state = decoding.decode(
            model.decoder, model.params, self.state, self._choice, *self._stops, 0
        )
        self._round += 1
        # The step's own tokens used the draws below `_step_tokens`.
        drawn = decoding.next_tokens(model.params, self.state, self._choice, self._step_tokens)
        self._lookahead, states = (
            x.tolist() for x in runtime.fetch((drawn, self.state.stop_state))
        )
        before, beams = list(self.ids), {}
        for row, new in decoding.stopped_rows(runtime, self.state, parents).items():
            ids = before[parents[row]] + new
            has_room = len(ids) < self._limits[row // self._n]
            is_open = ids[-1] not in self._ends and states[row] == ENDED and has_room
            if is_open and self._lookahead[row] in self._ends:
                ids += (self._lookahead[row],)
            self.ids[row] = ids
            beams[row] = self._beam(ids, is_open, len(ids) - len(before[parents[row]]))
        return beams

    def _branch(self, prefixes: decoding.Prefixes, starts: Sequence[Start]) -> decoding.State:
        decoder = self._model.decoder
        key = jax.random.key_data(jax.random.fold_in(self._key, self._round))
        arrays = decoder.runtime.put((decoding.start_table(starts), key))
        return decoding.branch(decoder, prefixes, *arrays, self._step_tokens)

    def _beam(self, ids: tuple[int, ...], is_open: bool, new_tokens: int) -> Beam:
        renderer, finished = self._model.renderer, ids[-1] in self._ends
        text_ids = list(ids[:-1] if finished else ids)
        text = str(renderer.tokenizer.decode(text_ids, clean_up_tokenization_spaces=False))
        parts = text.split(renderer.template.delimiter)
        if is_open and not finished:
            parts.pop()  # The token that ends the delimiter may also begin the next step.
        steps = tuple(part for part in parts if part.strip())
        if finished:
            return Beam(steps, "finished", len(ids), new_tokens)
        return Beam(steps, "open" if is_open else "unfinished", len(ids), new_tokens)
