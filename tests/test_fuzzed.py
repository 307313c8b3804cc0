"""Inputs on which a parser once crashed or hung."""

import json

import pyarrow.parquet
import pytest

from prm_jax.data.readers import read
from prm_jax.errors import UserError
from prm_jax.teachers import replies


def test_a_rating_too_large_for_a_float(tmp_path):
    row = {"problem": "P", "steps": ["a"], "is_correct": True, "prm_score": 0.5}
    (tmp_path / "a.jsonl").write_text(json.dumps(row | {"rating_probs": [{"1": 10**400}]}))
    with pytest.raises(UserError, match="a.jsonl:1: `rating_probs`: expected a finite number"):
        read(tmp_path / "a.jsonl")


def test_a_parquet_column_whose_schema_and_statistics_disagree(tmp_path):
    """Asked for that column's metadata, pyarrow aborts the process."""
    pyarrow.parquet.write_table(pyarrow.table({"problem": ["P"]}), path := tmp_path / "a.parquet")
    optional, required = b"\x25\x02\x18\x07problem", b"\x25\x00\x18\x07problem"
    assert path.read_bytes().count(optional) == 1
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(UserError, match="damaged Parquet"):
        read(path)


def test_a_reply_that_repeats_its_tags():
    assert replies.verdict("</verdict>" * 200_000 + "<verdict>" * 200_000) is None
