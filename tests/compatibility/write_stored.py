"""Writes `stored/VERSION.tar.xz`: a tiny example of all that this release stores.

Run `python -m tests.compatibility.write_stored` once for each release that changes a format. An
archive stands for what users of its release have on disk, so it is never written again.
"""

import contextlib
import getpass
import json
import os
import platform
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import jax
import tokenizers
from transformers import PreTrainedTokenizerFast

import prm_jax
from prm_jax.cli.main import main
from prm_jax.data.rendering import Renderer, Template
from prm_jax.data.writing import as_line
from prm_jax.model.architecture import Architecture
from prm_jax.model.decoder import Decoder
from prm_jax.model.folder import save_model
from prm_jax.training.batches import Examples

STORED = Path(__file__).with_name("stored")
EVERY_KEY = [
    prm_jax.Solution(
        problem="Wie groß ist ½ + ½?",
        steps=("a", "b\n\nc", "d", "e"),
        gold_answer="1",
        labels=(1.0, "neutral", 0.25, None),
        label_weights=(1.0, 0.0, 0.5, 1.0),
        final_answer="2",
        correct=False,
        step_scores=(0.9, 0.5, 0.125, None),
        score=0.0,
        extra={"truncated": True, "source": {"page": [3, 4]}},
    ),
    prm_jax.Solution("Only a problem"),
]
# What `prm-jax report` writes again, and TensorBoard's files, whose names hold the host's.
_LEFT_OUT = ("*.png", "*.pdf", "*.html", "report.md", "tables", "tensorboard", "*lock")


def training(section):
    values = ["steps=4", "batch_size=2", "max_length=64", "evaluations=1"]
    return [f"{section}.{value}" for value in values]


def run(config, workdir, *keys):
    keys = ["model.pretrained=models/backbone", "runtime.data=1", *keys]
    return ["run", f"--config={config}", f"--workdir={workdir}", *(f"--config.{k}" for k in keys)]


def train(workdir, *keys):
    data = ["data.train=pool.jsonl", "data.validation_fraction=0.25"]
    return run("train", workdir, *data, *training("train"), "train.learning_rate=0.05", *keys)


def command(*arguments, status=0):
    assert main(list(arguments)) == status, arguments
    return list(arguments)


def score(model, out):
    command("score", f"--model={model}", "--data=pool.jsonl", f"--out={out}", "--data_parallel=1")


def write_inputs():
    rows = [
        prm_jax.Solution(f"{n} + 1", (f"{n} + 1 = {x}", f"#### {x}"), str(n + 1), labels)
        for n in range(8)
        for x, labels in [(n + 1, (1.0, 1.0)), (n + 2, (0.0, "neutral"))]
    ]
    prm_jax.write_solutions("pool.jsonl", rows)
    prm_jax.write_solutions("every_key.jsonl", EVERY_KEY)
    pieces = ["<end>", "<unknown>", "\n", "+", "=", "####", *"0123456789"]
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({x: i for i, x in enumerate(pieces)}, "<unknown>")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"\n|\S+"), "removed", invert=True
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    shape = Architecture(
        vocabulary=len(pieces), width=4, layers=1, heads=2, kv_heads=1, head_width=2, mlp_width=4
    )
    decoder = Decoder(shape, prm_jax.Runtime.create(prm_jax.RuntimeSettings(data=1)))
    renderer = Renderer(tokenizer, Template(after_problem="\n", delimiter="\n"))
    model = prm_jax.Model(decoder, decoder.init(jax.random.key(0)), renderer)
    save_model(model, Path("models/backbone"))


def write_models():
    """`models/NAME`, and what it made of the pool in `scored/NAME.jsonl`."""
    variants = {
        "plain": [],
        "lora": ["lora.rank=1"],
        "implicit": ["supervision.name=implicit"],
        "muon": ["train.optimizer=muon"],
        "head": ["train.frozen_layers=-1", "train.pooling=mean"],
    }
    for name, keys in variants.items():
        command(*train("scratch", *keys))
        Path("scratch/model").rename(f"models/{name}")
    shutil.rmtree("scratch")
    # As if the base had moved, together with the model.
    for description in (Path("models", name, "prm_jax.json") for name in ("lora", "head")):
        stored = json.loads(description.read_text())
        stored["base"] |= {"name": "/elsewhere/backbone", "relative": "../backbone"}
        description.write_text(json.dumps(stored, indent=2))
    command("export", "--model=models/lora", "--out=models/exported")
    for name in (*variants, "exported"):
        score(f"models/{name}", f"scored/{name}.jsonl")


def write_stopped_trainings():
    """By the model that an unbroken run gave, the command that was stopped after two updates."""
    rows_at = Examples.rows_at

    def stopping(self, step, *arguments):
        if step == 1:
            signal.raise_signal(signal.SIGTERM)
        return rows_at(self, step, *arguments)

    with mock.patch.object(Examples, "rows_at", stopping):
        return {
            name: command(*train(f"stopped/{name}", *keys), status=143)
            for name, keys in {"plain": [], "muon": ["train.optimizer=muon"]}.items()
        }


_FILES = ["data.train=pool.jsonl", "data.validation_fraction=0.25", "data.test_fraction=0.25"]
_STUDENTS = ["easy.problems=4", "hard.problems=4", "tests.problems=2", "tests.further_problems=1"]
_STUDENTS += ["outcome_error_rates=0.5", "tests.sample.max_tokens=4", "stage1.steps=1"]
# The changelog's way back to the task of the first release.
_STUDENTS += ["task.difficulty_by=operations", "task.min_operations=2", "task.max_operations=9"]
_STUDENTS += ["task.lowest=15", "task.highest=24", "hard.max_tasks=1000", "easy.replayed=0"]
_STUDENTS += ["tests.difficulty=()"]
WORK_FOLDER = [
    run("outcome_vs_process:smoke", "work", *_FILES, *training("train")),
    run("outcome_error_rate:smoke", "work", *_STUDENTS, "train.steps=1"),
    train("work"),
]


def write_stopped_grading():
    lines = iter(range(5))

    def stopping(row):
        if next(lines, None) is None:
            raise KeyboardInterrupt
        return as_line(row)

    with (
        mock.patch("prm_jax.cli.grade._CHUNK", 1),
        mock.patch("prm_jax.data.writing.as_line", stopping),
    ):
        return command("grade", "--data=pool.jsonl", "--out=graded.jsonl", status=130)


def write_all():
    write_inputs()
    write_models()
    for arguments in WORK_FOLDER:
        command(*arguments)
    flags = ["--model=models/backbone", "--data=pool.jsonl", "--out=sampled.jsonl", "--samples=2"]
    commands = {
        "trainings": write_stopped_trainings(),
        "sample": command("sample", *flags, "--max_tokens=6", "--data_parallel=1"),
        "grade": write_stopped_grading(),
    }
    Path("commands.json").write_text(json.dumps(commands, indent=2))
    for pattern in _LEFT_OUT:
        for path in list(Path().rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in Path().rglob("commit_success.txt"):  # Orbax notes its path, and never reads it.
        path.write_text(path.read_text().replace(os.getcwd(), "/elsewhere"))
    private = [os.getcwd(), str(STORED.parents[2]), platform.node(), f"/{getpass.getuser()}/"]
    private = [text for text in private if len(text) > 4]  # A shorter one turns up by chance.
    for path in Path().rglob("*"):
        content = bytes(path) + (path.read_bytes() if path.is_file() else b"")
        assert not [text for text in private if text.encode() in content], path


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


if __name__ == "__main__":
    if (target := STORED / f"{prm_jax.__version__}.tar.xz").exists():
        sys.exit(f"{target} exists, and stays as it is. A new release gets an archive of its own.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_all()
        STORED.mkdir(exist_ok=True)
        with tarfile.open(target, "x:xz", preset=9) as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=anonymous)
