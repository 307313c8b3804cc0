"""Online rejection sampling: fine-tuning on each batch's samples with right answers.

With an advantage of 1 for those and 0 for the rest, the policy's gradient is that of fine-tuning.
"""

import numpy as np

from prm_jax.credit import Credit, Rollouts


def build() -> Credit:
    def advantages(rollouts: Rollouts) -> np.ndarray:
        return rollouts.on_tokens(rollouts.correct)

    return Credit(advantages, lambda rollouts: rollouts.correct, needs="")
