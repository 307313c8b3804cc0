"""Sections that every kind of config uses."""

from ml_collections import ConfigDict

from prm_jax.data import readers
from prm_jax.jobs.config import section


def data_section() -> ConfigDict:
    """The keys `data.*`. Paths take a file, a glob or `tfds:NAME/SPLIT`."""
    config = ConfigDict()
    config.train = ""  # Labelled or graded solutions.
    config.validation = ""  # If empty, `validation_fraction` of the training problems.
    config.test = ""  # Labelled solutions, for step AUROC.
    config.validation_fraction = 0.05
    # Seeded subsets of that many problems; 0 is all.
    config.train_problems = config.validation_problems = config.test_problems = 0
    config.seed = 0  # Of splits, subsets and test problems, which all training seeds share.
    config.read = section(readers.ReadOptions())  # For every file without options of its own.
    config.read_test = section(readers.ReadOptions())
    return config
