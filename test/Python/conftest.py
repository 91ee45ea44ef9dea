import ctypes
import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

TARGETS = ["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["INSUM_CACHE_DIR"] = folder.name
    # M_PERTURB: new memory holds garbage, so an element that no kernel writes shows.
    ctypes.CDLL(None).mallopt(-6, 165)
    # JAX would otherwise take most of the GPU's memory from the other libraries.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeds():
    """A test draws the same numbers whichever tests ran before it."""
    start = np.random.default_rng(0).bit_generator.state
    for path in Path(__file__).parent.glob("test_*.py"):
        if rng := getattr(sys.modules.get(path.stem), "rng", None):
            rng.bit_generator.state = start


@pytest.fixture(params=TARGETS, scope="session")
def target(request):
    return request.param


@pytest.fixture(params=TARGETS[1:], scope="session")
def gpu_target(request):
    """The targets that run the GPU's code."""
    return request.param


@pytest.fixture
def device(gpu_target):
    """Where that target's operands lie. The simulator runs on the host."""
    return "cuda" if gpu_target == "cuda" else "cpu"


@pytest.fixture(scope="session")
def data():
    """The folder of public matrices."""
    default = Path(__file__).parents[3] / "shared" / "data"
    folder = Path(os.environ.get("INSUM_DATA", default))
    if not (folder / "matrices").is_dir():
        pytest.skip("needs the public matrices; set INSUM_DATA")
    return folder


@pytest.fixture(scope="session")
def pyg():
    """PyG, which calls torch.jit.script as it is imported, though PyTorch 2.16 has none."""
    jit = pytest.importorskip("torch").jit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "script", lambda source: source, raising=False)
        return pytest.importorskip("torch_geometric")
