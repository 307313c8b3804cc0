"""What is checked of the manual's commands that are not `prm-jax`, since a test cannot run them."""

import argparse
import configparser
import contextlib
import importlib.util
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

from absl import app, flags
from absl.testing import flagsaver

from tests.manual import ROOT

# Nothing of these is ours to check.
FOREIGN = {
    r"source \.venv/bin/activate$": "changes the reader's shell",
    r"(micromamba create|hf download|python3 -m venv|/tmp/gguf/bin/pip) ": "fetches llama.cpp",
    r"/tmp/gguf/bin/python tests/smollm2_to_gguf\.py |/tmp/llama/": "needs those downloads",
}


def check(words):
    checks = {"make": _make, "pip": _pip, "pytest": _pytest, "python": _benchmark}
    if not any(re.match(pattern, " ".join(words)) for pattern in FOREIGN):
        assert words[0] in checks, f"Nothing runs or exempts this command: {shlex.join(words)}"
        checks[words[0]](*words[1:])


def _make(target, *variables):
    """It would install packages. CI runs these targets."""
    assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
    for variable in variables:
        assert target == "bench" and variable.startswith("FLAGS=")
        _benchmark("-m", "benchmarks.speed", *shlex.split(variable.removeprefix("FLAGS=")))


def _pip(action, requirement):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    extras = re.findall(r"\w+", "".join(re.findall(r"\[(.*?)\]", requirement)))
    assert action == "install" and set(extras) <= set(setup["options.extras_require"])


def _pytest(*words):
    paths = [ROOT / word for word in words if word.startswith(("tests", "parity"))]
    assert paths and all(path.exists() for path in paths)
    if "-k" in words:
        assert re.search(rf"def test\w*{words[words.index('-k') + 1]}", paths[0].read_text())


class _Parsed(Exception):
    pass


def _benchmark(*words):
    """They take minutes, so each is stopped once its own parser has taken the flags."""
    script, *arguments = words[1:] if words[0] == "-m" else words
    module = ".".join(Path(script.removesuffix(".py")).parts)
    if module.startswith("tests."):  # These write into the checkout, and take no flags.
        assert not arguments and importlib.util.find_spec(module)
        return
    assert module.startswith("benchmarks.")
    parse_known = argparse.ArgumentParser.parse_known_args

    def with_absl(_):
        assert len(flags.FLAGS(sys.argv)) == 1
        raise _Parsed

    def with_argparse(parser, *_):
        assert parse_known(parser)[1] == []
        raise _Parsed

    with (
        flagsaver.flagsaver(),
        mock.patch.object(sys, "argv", [script, *arguments]),
        mock.patch.object(app, "run", with_absl),
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", with_argparse),
        contextlib.suppress(_Parsed),
    ):
        runpy.run_module(module, run_name="__main__")
