"""Extends beams by one step with a model on a server, whose own cache holds their prefixes."""

import dataclasses
from collections.abc import Sequence

from prm_jax.errors import UserError
from prm_jax.generation.server import ServerGenerator
from prm_jax.grading import extract_answer
from prm_jax.records import Solution
from prm_jax.searching.selection import Beam, SearchSettings


class ServedBeams:
    """The beams of a batch of problems. Each step is one request, which stops at the delimiter.

    The API gives one reason for a stop there and for the model's own end. So a beam ends when
    the model adds nothing. After a step that marks an answer, that is asked at once.
    """

    def __init__(
        self,
        generator: ServerGenerator,
        problems: Sequence[Solution],
        settings: SearchSettings,
        seed: int,
    ) -> None:
        self._generator, self._problems, self._settings = generator, problems, settings
        self._beams = dict.fromkeys(range(len(problems) * settings.n), Beam((), "open", 0, 0))
        self._seed = seed

    def grow(self, parents: dict[int, int]) -> dict[int, Beam]:
        """Returns, for each row in `parents`, the beam of its parent row with one more step."""
        generator, settings = self._generator, self._settings
        before = [self._beams[parent] for parent in parents.values()]
        starts = [
            dataclasses.replace(self._problems[row // settings.n], steps=beam.steps)
            for row, beam in zip(parents, before, strict=True)
        ]
        limits = [min(settings.max_step_tokens, generator.max_tokens - x.tokens) for x in before]
        answers = generator.next_steps(starts, limits, self._seed)
        if not any(answers) and not any(beam.steps for beam in before):
            raise UserError(f"The server answered none of {len(answers):,} requests.")
        self._beams = {}
        for row, start, parent, answer in zip(parents, starts, before, answers, strict=True):
            step, new = (answer.text.strip(), answer.tokens or 0) if answer else ("", 0)
            beam = Beam(start.steps + (step,) * bool(step), "unfinished", parent.tokens + new, new)
            if answer and answer.finished:
                if not step:
                    beam = beam._replace(status="finished")
                elif beam.tokens < generator.max_tokens:
                    beam = beam._replace(status="open")
            self._beams[row] = beam
        self._end_after_answers()
        return self._beams

    def _end_after_answers(self) -> None:
        """A marked answer can be an aside, so the model is asked whether it goes on."""
        starts = {
            row: dataclasses.replace(self._problems[row // self._settings.n], steps=beam.steps)
            for row, beam in self._beams.items()
            if beam.status == "open" and extract_answer(beam.steps[-1])
        }
        answers = self._generator.endings(list(starts.values()), self._seed)
        for row, answer in zip(starts, answers, strict=True):
            beam, spent = self._beams[row], answer and answer.tokens or 0
            self._beams[row] = beam = beam._replace(new_tokens=beam.new_tokens + spent)
            if answer and answer.finished and not answer.text.strip():
                self._beams[row] = beam._replace(status="finished", tokens=beam.tokens + spent)
