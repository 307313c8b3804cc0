"""Builds the wheel into dist/, and runs the main job from it outside the checkout.

The wheel's environment borrows this one's libraries, but not its editable install.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each folder of the checkout that ships, and its place once installed.
SHIPPED = {"prm_jax": "prm_jax", "configs": "prm_jax/configs", "experiments": "prm_jax/experiments"}
BUILD_FILES = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE")
CACHES = shutil.ignore_patterns("__pycache__", ".*")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def build(source: Path) -> Path:
    """From a copy, since what an earlier build left in build/ would hide a missing package."""
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, source / folder, ignore=CACHES)
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, source)
    expected = {
        Path(place, path.relative_to(source / folder)).as_posix()
        for folder, place in SHIPPED.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run([*PIP, "wheel", "--no-deps", f"--wheel-dir={source}", source], check=True)
    (wheel,) = source.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    if missing := sorted(expected - found):
        sys.exit(f"The wheel lacks {', '.join(missing)}. List their package in setup.cfg.")
    if extra := sorted(found - expected):
        sys.exit(f"The wheel holds {', '.join(extra)}. Only prm_jax may be installed.")
    return wheel


def install(wheel: Path, environment: Path) -> None:
    venv.create(environment, symlinks=True)
    python = f"--python={environment / 'bin' / 'python'}"
    subprocess.run([*PIP, python, "install", "--no-deps", wheel], check=True)
    # Python runs no .pth file in a folder that is added so, and the editable install is one.
    (site,) = environment.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")


def run_main_job(programs: Path, folder: Path) -> None:
    variables = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}

    def run(program: str, *arguments: str) -> str:
        print(program, *arguments, flush=True)
        command = [str(programs / program), *arguments]
        return subprocess.check_output(command, cwd=folder, env=variables, text=True)

    origin = run("python", "-c", "import prm_jax; print(prm_jax.__file__)").strip()
    if not Path(origin).is_relative_to(programs.parent):
        sys.exit(f"The check would run {origin}, and not the wheel.")
    run("prm-jax", "run", "--config=outcome_vs_process:smoke", "--workdir=smoke")
    if "\nbest_of_n,process," not in (folder / "smoke/results.csv").read_text(encoding="utf-8"):
        sys.exit("The run's results.csv has no best-of-N figures.")
    backbone = next(folder.glob("smoke/jobs/train-generator-*/model"))
    labelled = next(folder.glob("smoke/jobs/sample-train-*/solutions.jsonl"))
    keys = [f"model.pretrained={backbone}", f"data.train={labelled}"]
    keys += ["train.steps=4", "train.max_length=256"]
    run("prm-jax", "run", "--config=train", "--workdir=prm", *(f"--config.{key}" for key in keys))
    run("prm-jax", "score", "--model=prm/model", f"--data={labelled}", "--out=scored.jsonl")
    figures = json.loads(run("prm-jax", "evaluate", "--data=scored.jsonl", "--json"))
    if "best_of_n" not in figures:
        sys.exit(f"The scored file gives no best-of-N: {figures}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        wheel = build(scratch / "source")
        install(wheel, scratch / "environment")
        run_main_job(scratch / "environment" / "bin", scratch)
        (ROOT / "dist").mkdir(exist_ok=True)
        print(f"{shutil.copy(wheel, ROOT / 'dist')} runs outside the checkout.")


if __name__ == "__main__":
    main()
