"""A run's metrics, as JSON Lines and for TensorBoard."""

import json
from pathlib import Path

import tensorboardX

from prm_jax import files


class MetricLog:
    """Opens after update `resumed_at`, and forgets what an interrupted run logged beyond it."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        file = folder / "metrics.jsonl"
        text = file.read_text(encoding="utf-8") if file.exists() else ""
        whole_lines = text.split("\n")[:-1]
        self.rows = [row for row in map(json.loads, whole_lines) if row["step"] <= resumed_at]
        files.write_text(file, "".join(json.dumps(row) + "\n" for row in self.rows))
        self._file = file.open("a", encoding="utf-8", buffering=1)
        self._board = tensorboardX.SummaryWriter(
            str(folder / "tensorboard"), purge_step=resumed_at + 1 if text else None
        )

    def write(self, step: int, metrics: dict[str, float]) -> None:
        self.rows.append({"step": step, **metrics})
        self._file.write(json.dumps(self.rows[-1]) + "\n")
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._file.close()
        self._board.close()
