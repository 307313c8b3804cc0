"""Follows a page of the manual as a reader would, at `smoke` scale and with no download."""

import contextlib
import dataclasses
import io
import json
import re
import shutil
from pathlib import Path

import pytest

import prm_jax
from prm_jax.cli.main import load_command, main
from prm_jax.model import hub
from prm_jax.model.architecture import Architecture
from prm_jax.model.export import export_model
from prm_jax.model.folder import save_model
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines import running
from prm_jax.pipelines.config import load_config
from prm_jax.selftest import speed
from prm_jax.supervision import Readout
from prm_jax.tasks import arithmetic
from tests import manual, other_programs
from tests.mock_server import mock_server
from tests.served import ByLength, served
from tests.tiny import save_blank, tiny_model, writer

# A `run` that matches is planned with --dry_run, which checks its flags, keys and values.
ONLY_PLANNED = {
    r"^srun |--slurm\.": "needs a cluster",
    r"--config=\S+:(real|full)": "has keys that `smoke` lacks; tests/experiments runs these scales",
}
# tests/experiments runs each shipped config as it is, so here such a command is only planned.
AS_SHIPPED = re.compile(
    r"run --config=(?!train|outcome_vs_process)\w+(:demo)? --workdir=\S+( --config\.seeds=\S+)?"
)

_SERVED = "http://127.0.0.1:8400"

# These follow a command's own flags, and so replace them.
_SAMPLING = ["--max_tokens=32"]
_SHORT_TRAINING = {"steps": 2, "batch_size": 1, "row_length": 512, "evaluations": 1}
_TIMED = speed.Size("a small one", Architecture(0, 16, 2, 2, 1, 8, 16), 1, 1024)


def run(*arguments):
    """The standard output of a command that must succeed."""
    out, error = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(error):
        status = main(arguments)
    assert status == 0, f"prm-jax {' '.join(arguments)}\n{out.getvalue()}{error.getvalue()}"
    return out.getvalue()


def small(command, *flags):
    """The arguments of the same command at the least size."""
    if command != "run":
        flags = [re.sub(r"^(--name=.*)-demo$", r"\1-smoke", flag) for flag in flags]
        is_local = not any(flag.startswith(("--server=", "--select=")) for flag in flags)
        samples = is_local and command in ("sample", "label", "search")
        return [command, *flags, *(_SAMPLING if samples else ())]
    if "--config=train" in flags:
        keys = {f"train.{key}": value for key, value in _SHORT_TRAINING.items()}
    elif "--config=leaderboard" in flags:
        return [command, *flags, "--config.judge.sample.max_tokens=8"]
    else:
        flags = [re.sub(r"^(--config=[^:]+)(:demo)?$", r"\1:smoke", flag) for flag in flags]
        flags = [re.sub(r"^(--config\.seeds)=.*", r"\1=0", flag) for flag in flags]
        keys = {}
    (name,) = (flag.removeprefix("--config=") for flag in flags if flag.startswith("--config="))
    keys |= _quick_to_compile(name)
    return [command, *flags, *(f"--config.{key}={value}" for key, value in keys.items())]


def _quick_to_compile(name):
    """Keys that leave out Muon, and give pools of all sizes one decode loop."""
    generator = load_config(name).get("generator", {})
    keys = {"train.optimizer": "adamw"}
    if "train" in generator:
        keys["generator.train.optimizer"] = "adamw"
    if "sample" in generator:
        keys["generator.sample.batch_size"] = 32
    return keys


class Reader:
    """Has a tiny model for every name on the hub, a mock server, and one store of jobs."""

    def __init__(self, root, server, scorer):
        self._root, self._server, self._scorer = root, server, scorer
        save_model(tiny_model(), root / "hub" / "generator")
        save_model(writer(), root / "hub" / "instruct")  # Rollouts count only if they end.
        save_model(tiny_model(Readout()), root / "hub" / "reward_model")
        (root / "jobs").mkdir()
        _write_own_files(root / "own", root / "hub" / "reward_model")

    def locate(self, name, **_):
        if Path(name).is_dir():
            return Path(name)
        assert re.fullmatch(r"[A-Z][\w.-]+/[\w.-]+|meta-llama/.*", str(name)), f"No folder {name}"
        if str(name).endswith("-Instruct"):
            return self._root / "hub" / "instruct"
        return self._root / "hub" / ("reward_model" if "PRM" in str(name) else "generator")

    def follow(self, page, folder, own_files=True):
        """Runs the page's examples in `folder`, which first gets the files that a reader brings."""
        if own_files:
            shutil.copytree(self._root / "own", folder, dirs_exist_ok=True)
        names = {}
        with contextlib.chdir(folder):
            for example in manual.examples(page):
                example = example._replace(text=example.text.replace(_SERVED, self._scorer))
                if example.language == "sh":
                    self._command(example)
                elif example.language == "python":
                    _python(example.text, names)
                elif example.language == "json":
                    Path("example.jsonl").write_text(example.text)
                    assert prm_jax.read("example.jsonl")
                else:
                    assert example.language == "text", f"Name this block's language: {example}"

    def _command(self, example):
        words = example.words
        if words[0] == "srun":
            words = words[words.index("prm-jax") :]
        if words[0] != "prm-jax":
            other_programs.check(words)
            return
        if words[1] == "serve":  # It would not return. tests/serving and parity/ run it.
            load_command("serve")[1].parse(words[2:])
            return
        arguments = [re.sub(r"http://\S+/v1", self._server.url, word) for word in words[1:]]
        assert all(
            x in (self._server.url, self._scorer)
            for x in re.findall(r"http\S+", " ".join(arguments))
        )
        arguments = [re.sub(r"(keep_layers)=\d+", r"\1=1", word) for word in arguments]
        if arguments[0].startswith("--config"):
            arguments.insert(0, "run")
        if any(re.search(pattern, example.text) for pattern in ONLY_PLANNED):
            # The tiny backbone lacks the layer that `real` reads.
            whole = ["--config.model.keep_layers=0"] * (":real" in example.text)
            assert "to do" in run(*arguments, *whole, "--dry_run")
        elif AS_SHIPPED.fullmatch(" ".join(arguments)):
            assert run(*arguments, "--print_config")
            assert running.plan(load_config(arguments[1].removeprefix("--config="))).jobs
        elif "--dry_run" in arguments or "--help" in arguments:
            assert run(*arguments)
        else:
            for word in arguments:
                if arguments[0] == "run" and word.startswith("--workdir="):
                    self._share_jobs(Path(word.removeprefix("--workdir=")))
            assert run(*small(*arguments))
            if "--out=round1.jsonl" in arguments:  # The page has people rate it.
                chosen = prm_jax.read("round1.jsonl")
                rated = (dataclasses.replace(s, labels=(1.0,) * len(s.steps)) for s in chosen)
                prm_jax.write_solutions("round1.jsonl", rated)

    def run_from_python(self, config, workdir, overrides=None, **options):
        self._share_jobs(Path(workdir))
        return running.run(
            config, workdir, _quick_to_compile(config) | (overrides or {}), **options
        )

    def _share_jobs(self, workdir):
        if not (workdir / "jobs").exists():
            workdir.mkdir(parents=True, exist_ok=True)
            (workdir / "jobs").symlink_to(self._root / "jobs")


@contextlib.contextmanager
def reader(root):
    def mesh_shape(mesh, devices, usual=RuntimeSettings.mesh_shape):
        """The default mesh gets one device, so that commands and Python share compiled programs."""
        return usual(mesh, 1 if (mesh.data, mesh.fsdp, mesh.tensor) == (-1, 1, 1) else devices)

    with (
        mock_server() as server,
        served(ByLength()) as scorer,
        pytest.MonkeyPatch.context() as patch,
    ):
        made = Reader(root, server, scorer)
        patch.setattr(hub, "locate", made.locate)
        patch.setattr(speed, "size_here", lambda: _TIMED)
        patch.setattr(prm_jax, "run", made.run_from_python)
        patch.setattr("matplotlib.figure.Figure.savefig", save_blank)
        patch.setattr(RuntimeSettings, "mesh_shape", mesh_shape)
        patch.setenv("TFDS_DATA_DIR", str(root / "tfds"))
        yield made


def _python(code, names):
    if named := re.match(r"# (\w+\.py)\n", code):  # A file for the commands that follow.
        Path(named[1]).write_text(code)
    else:
        exec(code, names)


def _write_own_files(folder, reward_model):
    """Under each name that the manual uses, a few rows of the kind that it means."""

    def solutions(split, problems, samples):
        made = arithmetic.make_problems(arithmetic.TaskSettings(), split, problems, 0)
        written = arithmetic.write_solutions(made * samples, arithmetic.Mistakes(0.3, 0.1), 0)
        keys = ("problem", "gold_answer", "steps", "labels")
        return [{key: getattr(one, key) for key in keys} for one in written]

    def with_scores(rows):
        scores = ([0.2 + 0.7 * x for x in row["labels"]] for row in rows)
        pairs = zip(rows, scores, strict=True)
        return [row | {"step_scores": x, "score": min(x)} for row, x in pairs]

    train, pool = solutions("train", 20, 2), solutions("test", 2, 16)
    truth = "2+3=<<2+3=5>>5\n5*4=<<5*4=20>>20\nA: 20"
    gsm8k = {"question": "Add 2 and 3, and multiply by 4.", "answer": truth.replace("A:", "####")}
    socratic = re.sub(r"^(?=\d)", "How many? ** ", gsm8k["answer"], flags=re.M)
    files = {
        "train.jsonl phase1_train.jsonl phase1_train_regrouped.jsonl": train,
        "test.jsonl phase1_test.jsonl math500.jsonl problems.jsonl": solutions("test", 2, 1),
        "pool.jsonl math500_100x16_llama3.2-3b.jsonl": pool,
        "scored.jsonl process.jsonl outcome.jsonl": with_scores(pool),
        "gsm8k/test.jsonl example_model_solutions.jsonl": [gsm8k],
        "gsm8k/test_socratic.jsonl": [gsm8k | {"answer": socratic}],
        "scored-test-samples.jsonl": [
            {"problem": "P", "answer": "4", "is_correct": x, "prm_score": x / 2, "orm_score": 0.5}
            for x in (True, False)
        ],
        "PRMBench/circular.jsonl": [
            {"modified_question": "P", "modified_process": ["a", "b"], "error_steps": [1]}
            | {"classification": "circular"}
        ],
        "ProcessBench/gsm8k.json ProcessBench/math.json": [
            {"id": f"gsm8k-{i}", "problem": f"P{i}", "steps": ["a", "b"], "label": i - 1}
            | {"final_answer_correct": not i}
            for i in range(3)
        ],
    }
    texts = {"labels/first.csv": 'question,text,marks\nP,"a\nb","1,0"\n'}
    for names, rows in files.items():
        texts |= dict.fromkeys(names.split(), "".join(json.dumps(row) + "\n" for row in rows))
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    shutil.copytree(reward_model, folder / "runs/prm/model")
    export_model(prm_jax.load_reward_model(reward_model), folder / "my-trl-prm")
    (folder / "my-trl-prm/prm_jax.json").unlink(missing_ok=True)
    (folder / "runs/prm/model/job.txt").write_text("An earlier run's, so a new one replaces it.")
