"""The built-in task: chains of additions and subtractions, with an exact step checker."""

from prm_jax.data.arithmetic.checker import check_steps
from prm_jax.data.arithmetic.task import SPLITS, TaskSettings, make_problems
from prm_jax.data.arithmetic.vocabulary import TEMPLATE, make_tokenizer
from prm_jax.data.arithmetic.writer import Mistakes, write_solutions

__all__ = [
    "SPLITS",
    "TEMPLATE",
    "Mistakes",
    "TaskSettings",
    "check_steps",
    "make_problems",
    "make_tokenizer",
    "write_solutions",
]
