import gc
import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

# Set before JAX starts, so that mesh tests have four devices on any machine.
# `make test-gpu` names another platform.
PLATFORM = os.environ["JAX_PLATFORMS"] = os.environ.get("PRM_JAX_TEST_PLATFORM", "cpu")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Workers and their commands share a GPU.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Commands would keep compiled programs in the home folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
# Tiny models spend their time compiling, which these flags make five times faster. XLA aborts on
# a flag that it does not know, so they are kept to the versions that they were tried with.
_QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
_FLAGS = {"0.10": f"{_QUICK} --xla_cpu_use_fusion_emitters=false", "0.12": _QUICK}
if PLATFORM == "cpu" and (flags := _FLAGS.get(importlib.metadata.version("jaxlib")[:4])):
    os.environ.setdefault("XLA_FLAGS", flags)

# Tracing makes many small objects, and by default Python keeps looking through all that are alive.
gc.set_threshold(50_000, 20, 20)

PUBLIC_DATA = Path(os.environ.get("PRM_JAX_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=PLATFORM != "cpu", scope="session")
def as_on_a_cpu():
    """Makes float32 the default, as the tolerances assume, and skips meshes that do not fit."""
    from prm_jax.model.runtime import RuntimeSettings

    dtype_on, mesh_shape = RuntimeSettings.dtype_on, RuntimeSettings.mesh_shape

    def fitting(settings, devices):
        if devices < abs(settings.data * settings.fsdp * settings.tensor) <= 4:
            pytest.skip("needs more devices")
        return mesh_shape(settings, devices)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RuntimeSettings, "dtype_on", lambda settings, _: dtype_on(settings, "cpu"))
        patch.setattr(RuntimeSettings, "mesh_shape", fitting)
        yield


@pytest.fixture(autouse=sys.platform == "linux", scope="module")
def few_memory_maps():
    """Compiled programs hold memory maps. Linux allows a process 65,530, and then XLA crashes."""
    yield
    if Path("/proc/self/maps").read_bytes().count(b"\n") > 30_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def public_data():
    """The folder of public data files. Tests that ask for it skip where it is absent."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("no public data; set PRM_JAX_DATA")
    return PUBLIC_DATA


@pytest.fixture
def cli(capsys):
    """Runs a command in this process and returns (exit status, stdout, stderr)."""
    from prm_jax.cli.main import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests that write a report and open none of its figures."""
    from tests.tiny import save_blank

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save_blank)
