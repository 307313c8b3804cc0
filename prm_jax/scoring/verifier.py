"""A trained verifier as a judge: it is asked as in its training, and may first write rationales."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prm_jax.errors import UserError
from prm_jax.generation.answers import AnswerCache
from prm_jax.generation.local import LocalGenerator, Request
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import open_cache
from prm_jax.model import hub
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import read_description
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.judges import Finding, Judge, as_reply
from prm_jax.scoring.scorer import HeadScorer, Scorer
from prm_jax.training.rationales import rationale_prompt, with_rationale


def is_verifier(model: object) -> bool:
    """Returns whether it is a model that the supervision `verifier` trained, or names one."""
    if isinstance(model, Model):
        return getattr(model.readout, "head", "") == "verdict"
    name = model.pretrained if isinstance(model, Backbone) else model
    if not name or not isinstance(name, str | Path) or "://" in str(name):
        return False
    return getattr(read_description(name)[1], "head", "") == "verdict"


def load_verifier(
    model: Any,
    settings: JudgeSettings,
    sampling: SampleSettings | None,
    cache: str | Path | AnswerCache | None,
    runtime: RuntimeSettings | None,
    seed: int,
) -> Scorer:
    """Does what `load_judge` does, for a model of which `is_verifier` holds."""
    if settings.kind != "yes_no" or settings.prompt:
        raise UserError("A trained verifier is a judge of the kind yes_no, with its own prompt.")
    fingerprint = ""
    if not isinstance(model, Model):
        name = model.pretrained if isinstance(model, Backbone) else str(model)
        model = Backbone(name).open(Runtime.create(runtime), seed, compact=True)
        fingerprint = hub.revision(name)
    elif cache or runtime:
        raise UserError("`cache` and `runtime` need the model's name or folder, not a Model.")
    head = HeadScorer(model.with_aggregate(settings.aggregate) if settings.aggregate else model)
    if not settings.rationale:
        return head
    sampling = dataclasses.replace(sampling or SampleSettings(), prompt="plain")
    plain = dataclasses.replace(model, readout=None)
    writer = _Writer(plain, sampling, open_cache(cache), fingerprint)
    settings = dataclasses.replace(
        settings, aggregate=settings.aggregate or model.readout.aggregate
    )
    return _Verifier(writer, settings, seed, head=head)


class _Writer(LocalGenerator):
    """Replies to a prefix with a rationale for its last step, which ends with the question."""

    def _to_reply(self, prompt: Any) -> Request:
        renderer = self.model.renderer
        return Request(rationale_prompt(renderer, prompt).tolist(), tuple(renderer.delimiter_ids))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Verifier(Judge):
    head: HeadScorer

    def _yes_or_no(self, prefixes: Sequence[Any]) -> list[Finding]:
        delimiter = self.head.model.renderer.template.delimiter
        written = [
            [answer._replace(text=answer.text.removesuffix(delimiter)) for answer in some]
            for some in self._written(prefixes)
        ]
        pairs: list[tuple[Solution, list]] = list(zip(prefixes, written, strict=True))
        branches = [with_rationale(prefix, x.text) for prefix, some in pairs for x in some]
        scored, findings = iter(self.head.score(branches)), []
        for prefix, some in pairs:
            scores = [(next(scored).step_scores or [None])[-1] for _ in some]
            step, tokens = len(prefix.steps), sum(answer.tokens for answer in some)
            replies = [as_reply(x, step=step, score=p) for x, p in zip(some, scores, strict=True)]
            findings.append(Finding([p for p in scores if p is not None], replies, tokens))
        return findings
