"""A language model reads a solution and names its first wrong step."""

import logging
from collections.abc import Sequence

from prm_jax.labelers import Labeler, Labels, Resources
from prm_jax.labelers.completing import up_to_error
from prm_jax.records import Solution, first_wrong
from prm_jax.scoring import judge_prompts

_log = logging.getLogger(__name__)


def build(prompt: str = "instructions", greedy: bool = True) -> Labeler:
    """Returns a labeler that labels up to the step that the judge names as the first wrong one.

    It withholds a solution if the reply names none of its steps.

    Args:
      prompt: `instructions`, `compact` for a model that was trained on `compact_lesson`, or your
        own prompt or its file, as for a critic that scores.
      greedy: The judge takes the likeliest token. Otherwise it samples as the settings say.
    """
    critic = judge_prompts.critic(prompt)

    def labels_in(reply: str, solution: Solution) -> Labels:
        if (error := critic.first_error(reply, solution)) is None:
            return None
        return up_to_error(len(solution.steps), None if error == judge_prompts.NO_ERROR else error)

    def label(solutions: Sequence[Solution], resources: Resources) -> list[Labels]:
        asked = {at: one for at, one in enumerate(solutions) if one.steps}
        prompts = list(map(critic.ask, asked.values()))
        replies = resources.judge().reply(prompts, resources.seed, greedy=greedy)
        said = dict(zip(asked, replies, strict=True))
        labels = [labels_in(said[at], one) if one.steps else () for at, one in enumerate(solutions)]
        if unread := [said[at] for at, given in enumerate(labels) if given is None]:
            text = next(filter(None, unread), "")
            _log.warning(
                f"{len(unread):,} of {len(said):,} replies of the judge failed, were cut off or "
                "name no step." + (f" One ends: {text[-80:]!r}" if text else "")
            )
        return labels

    return Labeler(label, needs="judge", uses=())


def compact_lesson(solution: Solution) -> Solution:
    """Returns a judge's training example: the compact prompt, with the right reply as a step."""
    error = first_wrong(solution.labels or ())
    if error is None and (not solution.labels or solution.labels[-1] is None):
        raise solution.error("a judge's lesson needs labels up to a wrong step, or to the end")
    reply = "0" if error is None else str(error + 1)
    return Solution(judge_prompts.compact(solution), (reply,), origin=solution.origin)
