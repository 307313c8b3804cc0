"""The `columns` option, which gives a file's own columns the names that a layout knows."""

import functools
from typing import Any

from prm_jax.data.readers.row import OWN_KEYS, Row
from prm_jax.errors import UserError, unknown_name

NAMEABLE = (*OWN_KEYS[1:], "solution", "completions", "scores", "agg_scores", "first_error")


def parse_columns(option: str) -> dict[str, str]:
    """`problem=question,steps=chain` as {our key: the file's column}."""
    columns = {}
    for pair in filter(str.strip, option.split(",")):
        key, _, column = (part.strip() for part in pair.partition("="))
        if not column:
            raise UserError(f"columns: expected KEY=COLUMN, as in problem=question, not {pair!r}.")
        if key not in NAMEABLE:
            raise unknown_name("key in columns", key, NAMEABLE)
        columns[key] = column
    return columns


def rename(row: Row, columns: dict[str, str]) -> set[str]:
    """Renames the columns that the row has, and returns their keys."""
    found = {}
    for key, column in columns.items():
        if column in row:
            found[key] = row.peek(column)
        elif (value := functools.reduce(_inside, column.split("."), row)) is not None:
            found[key] = value
    for key in found:
        row.take(columns[key], lambda value: value)
    for key, value in found.items():
        row.put(key, value)
    return set(found)


def _inside(parent: Any, name: str) -> Any:
    if isinstance(parent, list):
        return [_inside(item, name) for item in parent]
    if isinstance(parent, dict):
        parent = Row(parent, "")
    return parent.peek(name) if isinstance(parent, Row) else None
