# ruff: noqa: F821 - lit defines `config`
import os
import shutil
from pathlib import Path

import lit.formats

source = Path(__file__).parent
build = Path(config.insum_build)
data = Path(os.environ.get("INSUM_DATA", source.parent.parent / "shared" / "data"))

config.name = "Insum"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".c", ".mlir", ".test"]
config.excludes = ["Inputs", "Python"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "test")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools, os.environ["PATH"], "/usr/local/cuda/bin"]
)
config.environment["INSUM_CACHE_DIR"] = str(build / "test" / "cache")
config.substitutions += [
    ("%python", str(build / "venv" / "bin" / "python")),
    ("%data", str(data)),
    ("%root", str(source.parent)),
    ("%build", str(build)),
    ("%llvm_libraries", config.llvm_libraries),
    ("%cmake", config.cmake),
    ("%cxx", config.cxx_compiler),
    ("%cc", config.c_compiler),
    (
        "%link_runtime",
        f"-I{source.parent}/include -L{build}/lib -Wl,-rpath,{build}/lib -linsum_runtime",
    ),
]
if data.is_dir():
    config.available_features.add("data")
if shutil.which("ptxas", path=config.environment["PATH"]):
    config.available_features.add("ptxas")
if (build / "lib" / "Tally.ptx").stat().st_size:
    config.available_features.add("planning-kernels")
