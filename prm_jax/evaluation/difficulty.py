"""Problems in five groups, by how often the generator gets them right."""

import numpy as np
from numpy.typing import ArrayLike

from prm_jax.errors import UserError

QUINTILES = 5


def pass_rate_quintiles(pass_rates: ArrayLike) -> np.ndarray:
    """Each problem's quintile, from 0 (hardest) to 4. Their sizes differ by at most one.

    Of problems with equal rates, the earlier counts as the harder.
    """
    rates = np.asarray(pass_rates, dtype=np.float64)
    if rates.ndim != 1 or len(rates) < QUINTILES or not np.isfinite(rates).all():
        raise UserError(
            f"Quintiles need a finite pass rate for each of {QUINTILES} or more problems; "
            f"got shape {rates.shape}."
        )
    # Best-of-1 is a pass rate too, but its last digits depend on the scores.
    ranks = rates.round(10).argsort(kind="stable").argsort()
    return ranks * QUINTILES // len(rates)
