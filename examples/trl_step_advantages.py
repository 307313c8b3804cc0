"""TRL's `GRPOTrainer`, with an advantage for each token from a served process reward model.

    trainer = StepTrainer(model, args=config, train_dataset=data, url=url, credit="minimum")

It overrides a private method, and was run with TRL 1.9.2.
"""

import torch
from accelerate.utils import gather_object
from trl import GRPOTrainer

from prm_jax.adapters import Reward, token_advantages


class StepTrainer(GRPOTrainer):
    def __init__(self, *args, url, credit="minimum", **kwargs):
        self.reward, self.credit = Reward(url), credit
        super().__init__(*args, reward_funcs=self.prm, **kwargs)

    def prm(self, prompts, completion_ids, **columns):
        """Gives TRL one number a completion to log, and keeps the scores of the steps."""
        tokenizer = self.processing_class
        self.scored = self.reward.of_tokens(tokenizer, prompts, completion_ids, **columns)
        return [one.solution.score for one in self.scored]

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        samples = self.num_generations if self.model.training else self.num_generations_eval
        # A problem's samples can lie in several processes.
        by_token = token_advantages(self.credit, gather_object(self.scored), samples)
        rows, mask = len(self.scored), batch["completion_mask"]
        own = by_token[self.accelerator.process_index * rows :][:rows, : mask.shape[1]]
        batch["advantages"] = torch.zeros(mask.shape, device=mask.device)
        batch["advantages"][:, : own.shape[1]] = torch.from_numpy(own)
        return batch
