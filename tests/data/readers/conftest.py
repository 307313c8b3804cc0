import json

import pytest

from prm_jax.data.readers import ReadOptions, read


@pytest.fixture
def read_rows(tmp_path):
    """Saves rows as `data.jsonl` and reads them with the given options."""

    def save_and_read(*rows, **options):
        path = tmp_path / "data.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read(path, ReadOptions(**options))

    return save_and_read
