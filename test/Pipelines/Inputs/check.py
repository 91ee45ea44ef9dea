"""Checks that go through every statement in this folder."""

import re
import subprocess
import sys
from pathlib import Path

STATEMENTS = sorted(Path(__file__).parent.glob("*.einsum"))
ROOT = Path(__file__).parents[3]
LAYER = ROOT / "examples/ahead_of_time/layer.mlir"
SPLIT = "\n// -----\n"
ARCHS = ["sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"]
# These get the same instructions as one of those, so one program shows them.
SIMILAR_ARCHS = ["sm_86", "sm_87", "sm_90", "sm_103", "sm_110", "sm_121"]


def run(text, *command):
    return subprocess.run(command, input=text, text=True, capture_output=True)


def require(text, *command):
    result = run(text, *command)
    assert result.returncode == 0, (command, result.stderr)
    return result


def load(path):
    if path.suffix == ".mlir":
        return path.read_text()
    return require(path.read_text(), "insum-translate", "--import-einsum").stdout


def assemble():
    for path in [*STATEMENTS, *Path(__file__).parent.glob("*.mlir")]:
        for arch in ARCHS + SIMILAR_ARCHS * (path.stem in ("graph", "blocks-f16")):
            nvvm = require(
                load(path), "insum-opt", f"--insum-to-nvvm=arch={arch}"
            ).stdout
            ptx = require(nvvm, "insum-translate", "--nvvm-to-ptx").stdout
            if arch == "sm_90a":
                flag = "--gpu-module-to-binary=format=isa"
                binary = require(nvvm, "insum-opt", flag).stdout
                assert binary.count(".entry") == ptx.count(".entry"), path
            flags = [
                "--warn-on-spills",
                "--warn-on-local-memory-usage",
                "--warning-as-error",
            ]
            # The form that it advises needs a newer driver, and only helps later GPUs.
            if arch in ("sm_80", "sm_89"):
                flags.append("--suppress-sparse-mma-advisory-info")
            report = require(
                ptx, "ptxas", *flags, "-arch", arch, "-o", "/dev/null", "-"
            )
            assert not report.stderr, (path, arch, report.stderr)


def get_passes(arch):
    choose = f"--insum-choose=arch={arch}"
    passes = [
        f"--insum-decompose=arch={arch}",
        choose,
        "--insum-apply-formats",
        choose,
        "--insum-bufferize",
        "--insum-build-host",
    ]
    passes += [choose, f"--insum-place-neighbours=arch={arch}"]
    gpu = "sm_80" if arch == "cpu" else arch
    passes += [
        "--insum-tile",
        "--insum-vectorize",
        f"--insum-outline-kernels=arch={gpu}",
        "--convert-vector-to-insum-gpu",
        "--insum-assign-layouts",
        "--insum-stage-tiles",
        "--insum-pipeline-loops",
        "--insum-insert-barriers",
        "--insum-split-tiles",
        "--convert-insum-gpu-to-nvgpu",
        f"--insum-allocate-shared-memory=arch={gpu}",
        "--insum-distribute-joins",
    ]
    if arch != "cpu":
        passes += [f"--convert-insum-to-nvvm=arch={gpu}", "--convert-nvvm-to-simulator"]
    return [*passes, "--convert-host-to-llvm"]


def list_passes():
    """Every pass of ours, so that a new one cannot be left out."""
    include = ROOT / "include"
    text = "".join(path.read_text() for path in include.rglob("*.td"))
    return re.findall(r': \w*Pass<"([a-z-]+)"', text)


def run_alone():
    """Each pass in a process of its own, on what every other pass leaves."""
    programs = [
        (load(Path(__file__).with_name(name + ".einsum")), arch)
        for name, arch in [
            ("edges", "cpu"),
            ("graph", "sm_80"),
            ("blocks-f16", "sm_80"),
            ("gathered", "sm_90a"),
            ("steps", "sm_80"),
        ]
    ]
    raised = require(LAYER.read_text(), "insum-opt", "--insum-raise-linalg").stdout
    stages = {"cpu": [], "sm_80": [LAYER.read_text()], "sm_90a": []}
    for text, arch in [*programs, (raised, "sm_80")]:
        for proper in get_passes(arch):
            stages[arch].append(text)
            text = require(text, "insum-opt", proper).stdout
        assert "_packed" in text
        stages[arch].append(text)
    for arch, texts in stages.items():
        options = {flag[2:].split("=")[0]: flag for flag in get_passes(arch)}
        options["insum-export"] = f"--insum-export=arch={arch}"
        for name in list_passes():
            flag = options.get(name, f"--{name}")
            # A failure of one part leaves the others to run.
            result = run(SPLIT.join(texts), "insum-opt", "--split-input-file", flag)
            assert result.returncode in (0, 1), (flag, result.stderr)
            results = len(re.findall(r"^module\b", result.stdout, re.MULTILINE))
            parts = set(
                re.findall(
                    r"^(?:within split at )?(<stdin>:\d+).*: error: ",
                    result.stderr,
                    re.MULTILINE,
                )
            )
            assert results + len(parts) >= len(texts), (flag, result.stderr)
            left = [part for part in result.stdout.split("// -----") if part.strip()]
            require(SPLIT.join(left), "insum-opt", "--split-input-file")


def replay():
    """A printed pipeline gives what the named one does, with threads or without."""
    text = (ROOT / "test/Embedding/Inputs/functions.mlir").read_text()
    for flag in [
        "--insum-to-cpu",
        "--insum-to-nvvm=arch=sm_90a",
        "--insum-to-upstream",
        "--insum-export=arch=sm_89 prefix=my_",
    ]:
        first = require(text, "insum-opt", flag, "--dump-pass-pipeline")
        pipeline = "".join(first.stderr.splitlines()[1:])
        flags = f"--pass-pipeline={pipeline}", "--mlir-disable-threading"
        assert require(text, "insum-opt", *flags).stdout == first.stdout, flag


def tidy():
    """Canonicalization and CSE may follow any pass."""
    for path in [*STATEMENTS, *Path(__file__).parent.glob("*.mlir")]:
        for arch in ["sm_80", "sm_90a"] + ["cpu"] * ("blocks" not in path.name):
            flags = []
            for flag in get_passes(arch):
                flags += [flag, "--canonicalize", "--cse"]
            assert "_packed" in require(load(path), "insum-opt", *flags).stdout


def run_threaded():
    """Modules that are compiled at once give what they do in turn."""
    for arch, pipeline in [
        ("cpu", "insum-export"),
        ("cpu", "insum-to-upstream"),
        ("sm_90a", "insum-export{arch=sm_90a}"),
    ]:
        modules = [
            require(load(path), "insum-opt", "--mlir-print-local-scope").stdout
            for path in STATEMENTS
            if (arch != "cpu" or "blocks" not in path.name)
            and (path.stem != "steps" or "export" in pipeline)
        ]
        flag = f"--pass-pipeline=builtin.module(builtin.module({pipeline}))"
        text = "".join(modules * 2)
        serial = require(text, "insum-opt", flag, "--mlir-disable-threading")
        assert require(text, "insum-opt", flag).stdout == serial.stdout, pipeline


CHECKS = {
    "alone": run_alone,
    "assemble": assemble,
    "replay": replay,
    "tidy": tidy,
    "threads": run_threaded,
}
CHECKS[sys.argv[1]]()
