"""Builds the wheel, installs it in a new environment and uses it from elsewhere.

The wheel takes libinsum.so and insum-run from the folder that INSUM_PREBUILT names,
build/ by default. With INSUM_WHEEL set to a file, that wheel is tested instead, and
with INSUM_SYSROOT, also on the C library of that folder.
"""

import email
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if "INSUM_WHEEL" in os.environ:
        return Path(os.environ["INSUM_WHEEL"]).resolve()
    folder = tmp_path_factory.mktemp("dist")
    prebuilt = Path(os.environ.get("INSUM_PREBUILT", ROOT / "build")).resolve()
    run(
        *(sys.executable, "-m", "build", "--wheel", "--no-isolation"),
        *("--outdir", folder, "-Ccmake.source-dir=python"),
        *(f"-Ccmake.define.INSUM_PREBUILT={prebuilt}", ROOT),
    )
    (result,) = folder.glob("*.whl")
    return result


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    """An environment with nothing but the wheel and what it depends on."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", wheel)
    return folder


@pytest.fixture
def use(prefix, tmp_path):
    """Runs a program of the environment with no compiler or toolkit on the path."""
    environment = {"PATH": str(prefix / "bin"), "XDG_CACHE_HOME": str(tmp_path)}
    return lambda *command: run(*command, cwd=tmp_path, env=environment)


def test_it_is_small_typed_and_for_the_stable_abi(wheel):
    assert wheel.stat().st_size <= 40e6
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    names = zipfile.ZipFile(wheel).namelist()
    assert {"insum/py.typed", "insum/_core.pyi", "insum/lib/libinsum.so"} < set(names)
    assert all(re.match(r"insum(/|-.*\.dist-info/)", name) for name in names)


def test_it_depends_on_numpy_alone(wheel):
    archive = zipfile.ZipFile(wheel)
    (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
    needs = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    assert [need.split(">")[0] for need in needs if "extra" not in need] == ["numpy"]


def test_its_binaries_need_only_each_other_and_the_base_system(prefix):
    (package,) = prefix.glob("lib/*/site-packages/insum")
    system = r"linux-vdso|ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so"
    for binary in (*package.glob("_core.*.so"), package / "bin" / "insum-run"):
        lines = run("ldd", binary).splitlines()
        others = [line.split()[2] for line in lines if not re.search(system, line)]
        assert [Path(path).resolve() for path in others] == [
            (package / "lib" / "libinsum.so").resolve()
        ]


def test_the_package_computes(use, prefix, wheel):
    program = (
        "import insum, numpy\n"
        "A = insum.sparse(([[0, 1], [1, 0]], [2, 3], (2, 2)))\n"
        "print(insum.__file__, insum.__version__, *(A @ numpy.array([1.0, 10.0])))"
    )
    path, version, *result = use("python", "-c", program).split()
    assert Path(path).is_relative_to(prefix)
    assert wheel.name.startswith(f"insum-{version}-")
    assert result == ["20.0", "3.0"]


def test_an_absent_optional_package_is_named(use):
    program = (
        "import insum\n"
        "try: insum.sparse(([[0], [0]], [1], (1, 1))).plot()\n"
        "except insum.Error as error: print(error)"
    )
    assert "plot needs matplotlib" in use("python", "-c", program)


def test_the_command_computes(use, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, 2, 3], np.float32))
    use("insum-run", "y[i] = 2 * x[i]", "x=x.npy", "-o", "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [2, 4, 6]


@pytest.mark.skipif("INSUM_SYSROOT" not in os.environ, reason="no old C library")
class TestForOldSystems:
    @pytest.mark.parametrize("target", ["cpu", "sim"])
    def test_the_compiler_runs_on_the_old_library(self, use, prefix, target):
        old = Path(os.environ["INSUM_SYSROOT"]) / "lib64"
        (command,) = prefix.glob("lib/*/site-packages/insum/bin/insum-run")
        loader = old / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"
        loader += (f"{old}:{old.parents[2] / 'lib'}", command)
        statement = "O[i,d] = softmax[j](Q[i,c] * K[j,c]) * K[j,d]"
        operands = "Q=random:9x8:bf16", "K=random:7x8:f16"
        report = use(*loader, statement, *operands, "--check", f"--target={target}")
        assert "check: passed" in report

    def test_it_has_the_notices(self, wheel):
        archive = zipfile.ZipFile(wheel)
        names = [name for name in archive.namelist() if ".dist-info/licenses/" in name]
        text = b"".join(map(archive.read, names)).decode(errors="replace")
        for owner in "LLVM Exceptions", "Boost Software", "GCC RUNTIME", "Wenzel Jakob":
            assert owner in text
        for library in "libarchive", "fast_float", "XZ Utils", "zstd", "zlib":
            assert library.lower() in text.lower()
