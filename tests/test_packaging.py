"""What setup.cfg and requirements.txt declare. `make wheel` checks the wheel itself."""

import ast
import configparser
import importlib.metadata
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser(inline_comment_prefixes="#")
SETUP.read(ROOT / "setup.cfg", encoding="utf-8")


def required(extra=None):
    text = SETUP["options.extras_require"][extra] if extra else SETUP["options"]["install_requires"]
    return [Requirement(line) for line in text.strip().splitlines()]


def imported(*folders):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_library_that_the_product_imports_is_declared():
    parts = map(required, [None, "pytorch", "serve", "slurm", "wandb"])
    declared = {canonicalize_name(one.name) for part in parts for one in part}
    providers = {"torch": ["torch"], **importlib.metadata.packages_distributions()}  # Absent here.
    foreign = set(imported("prm_jax", "configs", "experiments")) - sys.stdlib_module_names
    undeclared = {
        module
        for module in foreign - {"prm_jax"}
        if not declared & set(map(canonicalize_name, providers.get(module, [])))
    }
    assert "jax" in foreign and not undeclared


def test_all_that_make_installs_is_pinned_within_its_bounds():
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    for one in required() + required("dev") + required("slurm"):
        assert pins[canonicalize_name(one.name)] in one.specifier, one


def test_the_accelerators_extras_are_jaxs_own():
    known = importlib.metadata.metadata("jax").get_all("Provides-Extra")
    for extra in ("cuda", "cuda13", "tpu"):
        assert [(one.name, one.extras) for one in required(extra)] == [("jax", {extra})]
        assert extra in known
