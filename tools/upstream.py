"""Runs upstream's sparse integration tests with Insum, and with upstream's sparsifier.

usage: upstream.py TARGET TEST.mlir...

The tests are those of mlir/test/Integration/Dialect/SparseTensor/CPU. Each one's main
function is made to return, as dense tensors, what it prints. insum-run, mlir-opt and
mlir-runner must be on the PATH.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import insum

ENCODING = r", #sparse_tensor\.encoding<\{.*?\}>"
PRINTS = (
    r"sparse_tensor\.print (%[\w#]+) : (.*)",
    r".* = vector\.transfer_read (%[\w#]+)\[.* : (tensor<.*>), vector<.*",
    r".* = tensor\.cast (%[\w#]+) : (.*) to tensor<\*.*",
    r".* = tensor\.extract (%[\w#]+)\[\] : (.*)",
    r"call @(?:dump|print)\w*\((%[\w#]+)\) : \((tensor<[^*].*>)\) -> \(\)",
)
DROPPED = (
    r"vector\.|call @(dump|print)|dealloc|= complex\.(re|im) |getTensorFilename|return"
)


def run(*command: Any, text: str = "") -> str:
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=99
    )
    if done.returncode:
        raise ValueError(done.stderr.partition("\n")[0].partition("error: ")[2])
    return done.stdout


def load_file(line: str, test: Path, number: int) -> str:
    """Makes a constant of a tensor that the test reads."""
    name, kind = re.findall(r"(%\w+) = .* to (tensor<.*)", line)[0]
    path = re.findall(rf"TENSOR{number}=\S*data/([\w.]+)", test.read_text())[0]
    values = insum.read(test.parents[3] / "data" / path).to_dense()
    element = re.sub(r"tensor<([\d?]+x)*", "", re.sub(ENCODING, "", kind))[:-1]
    text = str(values.astype({"i": int, "c": complex}.get(element[0], float)).tolist())
    if element[0] == "c":
        pairs = np.stack([values.real, values.imag], -1).tolist()
        text = re.sub(r"\[([^][]*)\]", r"(\1)", str(pairs))
    dense = f"tensor<{'x'.join(map(str, values.shape))}x{element}>"
    return (
        f"%file{number} = arith.constant dense<{text}> : {dense}\n"
        f"{name} = sparse_tensor.convert %file{number} : {dense} to {kind}"
    )


def rewrite(test: Path) -> tuple[str, list[str]]:
    """The module up to the end of main's body, and the types of %out0, %out1 and so on."""
    text = run("mlir-opt", "--mlir-print-local-scope", test)
    found = re.search(r"  func\.func @(?:main|entry)\(\) \{\n(.*?)\n  \}\n", text, re.S)
    if not found:
        raise ValueError("it has no main function")
    body, printed, dropped, files = [], {}, set[str](), 0
    for line in found[1].splitlines():
        shown = next(filter(None, (re.fullmatch(" +" + x, line) for x in PRINTS)), None)
        names = re.findall(r"%[\w#]+", line)
        made = names[:1] if line.lstrip().startswith("%") else []
        if shown:
            printed[shown[1]] = shown[2]
        if "sparse_tensor.new" in line:
            body.append(load_file(line, test, files))
            files += 1
        elif shown or re.search(DROPPED, line) or dropped & {*names[len(made) :]}:
            dropped.update(made)
        else:
            dropped.difference_update(made)
            body.append(line)
    types = [re.sub(ENCODING, "", kind) for kind in printed.values()]
    for at, (name, kind) in enumerate(printed.items()):
        op = "tensor.cast" if types[at] == kind else "sparse_tensor.convert"
        body.append(f"%out{at} = {op} {name} : {kind} to {types[at]}")
    others = (text[: found.start()] + text[found.end() :]).rstrip().removesuffix("}")
    others = re.sub(r"func\.func private @printMemref.*", "", others)
    others = re.sub(r"  func\.func @dump.*?\n  \}\n", "", others, flags=re.S)
    return others + "HEAD {\n" + "\n".join(body) + "\n", types


def run_upstream(text: str, types: list[str]) -> list[Any]:
    text = text.replace("HEAD", "func.func @main()")
    for at, kind in enumerate(types):
        element = re.sub(r"tensor<([\d?]+x)*", "", kind)[:-1]
        loops = ", ".join(
            f"d{x}" for x in range(len(re.findall(r"[\d?]x(?=[\d?a-z])", kind)))
        )
        shows = f"vector.print %x : {element}"
        if element.startswith("complex"):
            shows = "\n".join(
                f"%{x} = complex.{x} %x : {element}\nvector.print %{x} : {element[8:-1]}"
                for x in ("re", "im")
            )
        parallel = ", ".join(['"parallel"'] * len(loops.split()))
        text += (
            f"%shown{at} = linalg.generic {{indexing_maps = [affine_map<({loops}) -> "
            f"({loops})>], iterator_types = [{parallel}]}} outs(%out{at} : {kind}) {{\n"
            f"^bb0(%x: {element}):\n{shows}\nlinalg.yield %x : {element}\n}} -> {kind}\n"
        )
    lowered = run("mlir-opt", "--sparsifier", text=text + "return\n}\n}")
    folder = Path(str(shutil.which("mlir-runner"))).resolve().parents[1] / "lib"
    library = next(folder.glob("libmlir_c_runner_utils.so*"))
    shown = run(
        "mlir-runner",
        "--entry-point-result=void",
        f"--shared-libs={library}",
        text=lowered,
    )
    return [*map(float, shown.split())]


def run_insum(text: str, types: list[str], target: str) -> Any:
    names, kinds = ", ".join(f"%out{x}" for x in range(len(types))), ", ".join(types)
    text = text.replace("HEAD", f"func.func @main() -> ({kinds})")
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{at}.npy" for at in range(len(types))]
        run(
            *("insum-run", "/dev/stdin", f"--target={target}"),
            *(f"-o=result{at}={file}" for at, file in enumerate(files)),
            text=f"{text}return {names} : {kinds}\n}}\n}}",
        )
        arrays = [np.load(file).ravel() for file in files]
    return np.concatenate([x.view(x.real.dtype) for x in arrays])


def judge(test: Path, target: str) -> str:
    try:
        text, types = rewrite(test)
        expected = run_upstream(text, types)
    except (ValueError, IndexError) as error:
        return f"not adapted: {error}"
    if not expected:
        return "not adapted: it prints no tensor"
    try:
        found = run_insum(text, types, target)
    except ValueError as error:
        return f"refused: {error}"
    is_same = len(found) == len(expected) and np.allclose(
        found, expected, rtol=1e-5, equal_nan=True
    )
    return "same" if is_same else "DIFFERENT"


if __name__ == "__main__":
    for each in map(Path, sys.argv[2:]):
        print(f"{each.stem}: {judge(each.resolve(), sys.argv[1])}", flush=True)
