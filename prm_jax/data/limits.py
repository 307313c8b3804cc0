"""How large a row may be. The limits lie far above real files, and keep a broken one cheap."""

from typing import Any, NamedTuple

from prm_jax.errors import UserError


class Exceeded(UserError):
    """From code that does not know the file and line. The reading of the row adds them."""


class Limit(NamedTuple):
    most: int
    what: str

    def error(self, origin: str = "") -> UserError:
        cause = f"over the limit of {self.most:,} {self.what}"
        return UserError(f"{origin}: {cause}") if origin else Exceeded(cause)

    def check(self, count: float, origin: str = "") -> None:
        if count > self.most:
            raise self.error(origin)


ROW_SIZE = Limit(32_000_000, "characters a row")
PARQUET_ROW_SIZE = Limit(ROW_SIZE.most, "unpacked bytes a row")
TABLE_LINES = Limit(2_000_000, "lines a row, with the blank ones before it")
COLUMNS = Limit(20_000, "columns")
NESTING = Limit(32, "levels of nesting")
# Python's parser takes hundreds of bytes for each item, where JSON's takes tens.
PYTHON_NOTATION = Limit(1_000_000, "characters outside quotes, in Python's notation")
STEPS = Limit(50_000, "steps a solution")
CANDIDATES = Limit(100_000, "solutions a problem")
# A tree's solutions repeat its trunk, so a short row can stand for many steps.
ROW_STEPS = Limit(2_000_000, "steps in all the solutions of a row")


def check_nesting(value: Any, origin: str = "") -> None:
    """`{"steps": []}` has two levels."""
    level = [[value]]
    for _ in range(NESTING.most + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in _NESTED
        ]
        if not level:
            return
    raise NESTING.error(origin)


_NESTED = frozenset([dict, list, tuple])
