"""A language model as a `Scorer`: a critic, or the probability of yes against no at each step."""

import collections
import dataclasses
import logging
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from prm_jax.aggregates import aggregate
from prm_jax.generation.answers import Answer
from prm_jax.generation.cached import CachedGenerator
from prm_jax.generation.generator import Generator
from prm_jax.generation.verdicts import Verdict
from prm_jax.grading.replies import after_thinking
from prm_jax.records import Solution
from prm_jax.scoring import judge_prompts
from prm_jax.scoring.judge_prompts import NO_ERROR
from prm_jax.scoring.judge_settings import JudgeSettings

# If yes and no together are less likely than this, the model is about to say something else.
_LEAST_PROBABILITY = 1e-3
_log = logging.getLogger(__name__)


class Finding(NamedTuple):
    """What the judge made of one text: a whole solution, or the last step of a prefix."""

    verdicts: list[Any]  # Of the readable votes.
    replies: list[dict[str, Any]]
    tokens: int


@dataclasses.dataclass(frozen=True)
class Judge:
    """A `Scorer` that asks a language model. A text that solutions share is judged once."""

    generator: Generator
    settings: JudgeSettings
    seed: int = 0

    @property
    def counts(self) -> collections.Counter[str]:
        """The `answers` asked for so far, and the `failed_answers` and `cut_answers` among them."""
        return collections.Counter(getattr(self.generator, "counts", {}))

    def score(self, solutions: Sequence[Solution]) -> list[Solution]:
        is_critic = self.settings.kind == "critic"
        texts = []  # A critic reads a whole solution, and a yes_no judge each of its prefixes.
        for one in solutions:
            ends = [len(one.steps)] if is_critic else range(len(one.steps) + 1)
            texts.append([(one.problem, one.steps[:end]) for end in ends if end])
        distinct = {text: Solution(*text) for some in texts for text in some}
        found = (self._critiques if is_critic else self._yes_or_no)(list(distinct.values()))
        findings = dict(zip(distinct, found, strict=True))
        unpaid = {key: finding.tokens for key, finding in findings.items()}
        scored = []
        for solution, keys in zip(solutions, texts, strict=True):
            tokens = sum(unpaid.pop(key, 0) for key in keys)
            scored.append(self._scored(solution, [findings[key] for key in keys], tokens))
        if unread := sum("unreadable" in one.extra for one in scored):
            _log.warning(
                f"{unread:,} of {len(scored):,} solutions have a step without a readable verdict, "
                "which counts as a miss. They are marked `unreadable`, and score 0."
            )
        return scored

    def _scored(self, solution: Solution, findings: Sequence[Finding], tokens: int) -> Solution:
        name, steps = self.settings.aggregate, len(solution.steps)
        scores: list[float | None] = [None] * steps
        if self.settings.kind == "yes_no":
            scores = [statistics.fmean(x.verdicts) if x.verdicts else None for x in findings]
        elif findings and (votes := findings[0].verdicts):
            scores[:] = _step_scores(votes, steps)
        score = aggregate(scores, name or "product")
        if self.settings.kind == "critic" and not name and any(scores):
            score = votes.count(NO_ERROR) / len(votes)
        return solution.scored(
            scores,
            score,
            unreadable=None in scores or None,
            judge_replies=[reply for one in findings for reply in one.replies] or None,
            judge_tokens=tokens,
        )

    def _critiques(self, solutions: Sequence[Solution]) -> list[Finding]:
        critic, findings = judge_prompts.critic(self.settings.prompt), []
        answers = self._written(list(map(critic.ask, solutions)))
        for solution, some in zip(solutions, answers, strict=True):
            errors = [critic.first_error(x.text, solution, not x.finished) for x in some]
            replies = [
                as_reply(answer, first_wrong_step=None if error is None else error + 1)
                for answer, error in zip(some, errors, strict=True)
            ]
            votes = [error for error in errors if error is not None]
            findings.append(Finding(votes, replies, sum(x.tokens or 0 for x in some)))
        return findings

    def _yes_or_no(self, prefixes: Sequence[Solution]) -> list[Finding]:
        assert isinstance(self.generator, CachedGenerator)
        settings = self.settings
        usual = judge_prompts.RATIONALE if settings.rationale else judge_prompts.YES_NO
        prompts = [judge_prompts.filled(settings.fingerprint or usual, one) for one in prefixes]
        chats: list[list[tuple[str, ...]]] = [[(prompt,)] for prompt in prompts]
        rationales: list[list[Answer]] = [[] for _ in prompts]
        if settings.rationale:
            rationales = self._written(prompts)
            questions = (judge_prompts.filled(judge_prompts.IS_IT_RIGHT, one) for one in prefixes)
            # A rationale that was cut off is still asked for its verdict.
            chats = [
                [(prompt, (after_thinking(x.text) or x.text).strip(), question) for x in some]
                for prompt, some, question in zip(prompts, rationales, questions, strict=True)
            ]
        decisions = iter(self.generator.decisions([chat for some in chats for chat in some]))
        findings = []
        for prefix, some, written in zip(prefixes, chats, rationales, strict=True):
            answers = [next(decisions) for _ in some]
            scores = list(map(_yes_against_no, answers))
            replies = [
                as_reply(answer, step=len(prefix.steps), score=score)
                for answer, score in zip(written, scores, strict=False)
            ]
            tokens = sum(answer.tokens or 0 for answer in [*written, *answers] if answer)
            findings.append(Finding([x for x in scores if x is not None], replies, tokens))
        return findings

    def _written(self, prompts: Sequence[str]) -> list[list[Answer]]:
        """Returns the votes for each prompt, less those that failed."""
        generator, votes, greedy = self.generator, self.settings.votes, self.settings.is_greedy
        if isinstance(generator, CachedGenerator):
            return generator.replies(prompts, votes, self.seed, greedy)
        rounds = (generator.reply(prompts, self.seed + vote, greedy) for vote in range(votes))
        return [[Answer(x, None, True) for x in some if x] for some in zip(*rounds, strict=True)]


def _step_scores(votes: Sequence[int], steps: int) -> list[float]:
    """Sets the commonest verdict that passes each step against the commonest that does not.

    So the first step below 0.5 is the one with the most votes, which is ProcessBench's rule. A tie
    goes to the later step, or to no error.
    """
    counts = [*map(votes.count, range(steps)), votes.count(NO_ERROR)]
    sides = ((max(counts[end:]), max(counts[:end])) for end in range(1, steps + 1))
    return [passes / (passes + fails) for passes, fails in sides]


def _yes_against_no(answer: Answer | None) -> float | None:
    no, yes = Verdict.of(answer) if answer else (0, 0)
    return yes / (yes + no) if yes + no >= _LEAST_PROBABILITY else None


def as_reply(answer: Answer, **found: Any) -> dict[str, Any]:
    return found | {"text": answer.text.strip()} | ({} if answer.finished else {"cut": True})
