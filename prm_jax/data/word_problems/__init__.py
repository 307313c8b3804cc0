"""GSM8K's worked answers as calculations: placed mistakes, and sub-tasks."""

from prm_jax.data.word_problems.mistakes import fallible_steps, with_mistakes
from prm_jax.data.word_problems.steps import answer_line, count_calculations
from prm_jax.data.word_problems.subtasks import decompose

__all__ = ["answer_line", "count_calculations", "decompose", "fallible_steps", "with_mistakes"]
