"""The error that a user can mend."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in input or settings. The command line prints it without a traceback."""


class FatalError(UserError):
    """It would strike every other job too, as a full disk does, and so it ends a run."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a name that is not in `known`, with the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {advice}")
