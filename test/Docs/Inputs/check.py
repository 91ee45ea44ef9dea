"""Runs the examples that the documentation shows."""

import gzip
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These build or install something, which the other tests cover, or need a GPU.
NOT_RUN = re.compile(r"tools/dev|cmake |pip |nvcc |--target=cuda")
# PyG calls this as it is imported, though PyTorch 2.16 has none.
FOR_PYG = "import torch; torch.jit.script = lambda source: source"


def find_blocks(path, language):
    pattern = rf"^ *```{language}\n(.*?)^ *```"
    blocks = re.findall(pattern, path.read_text(), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in blocks]


def require(path, command, text, **options):
    result = subprocess.run(
        command, input=text, text=True, capture_output=True, **options
    )
    assert result.returncode == 0, f"{path}:\n{text}\n{result.stderr}"


def find_failure(text, *flags):
    command = ["insum-opt", *flags]
    return subprocess.run(command, input=text, text=True, capture_output=True).stderr


def check_fragment(text):
    """Verifies ops in a function that takes the values which they leave undefined."""
    if re.match(r"[#!]", text):
        return find_failure(f"module attributes {{test.example = {text}}} {{}}")
    defined = re.findall(r"^ *(%[\w%, :]+) =|^ *\^\w+\((.*)\)", text, re.MULTILINE)
    free = set(re.findall(r"%\w+", text)) - set(re.findall(r"%\w+", str(defined)))
    types = dict.fromkeys(sorted(free), "index")
    while True:
        arguments = ", ".join(f"{name}: {kind}" for name, kind in types.items())
        failure = find_failure(f"func.func @example({arguments}) {{\n{text}return\n}}")
        # The parser says which type each use wants.
        wanted = re.search(
            r"value '(%\w+)' expects different type .*?: '(.*)' vs 'index'", failure
        )
        if not wanted or wanted[1] not in types:
            return failure
        types[wanted[1]] = wanted[2]


def check_definitions():
    count = 0
    for path in sorted((ROOT / "include").rglob("*.td")):
        for block in find_blocks(path, "mlir"):
            failure = check_fragment(block)
            assert not failure, f"{path}:\n{block}\n{failure}"
            count += 1
    assert count > 0


def check_manual():
    """The blocks of a page share a folder, which has what the pages take as given."""
    count = 0
    for path in PAGES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "build").symlink_to(sys.argv[2])
            for given in ("examples", "include"):
                (folder / given).symlink_to(ROOT / given)
            graph = b"%%MatrixMarket matrix coordinate pattern general\n2708 2708 2\n1 2\n9 4\n"
            (folder / "graph.mtx.gz").write_bytes(gzip.compress(graph))
            for block in find_blocks(path, "sh"):
                if not NOT_RUN.search(block):
                    require(
                        path, ["bash", "-eo", "pipefail", "-c", block], "", cwd=folder
                    )
                    count += 1
            for block in find_blocks(path, "mlir"):
                require(path, ["insum-opt"], block)
            # The package's own tests run its page.
            if path.name != "python.md" and (blocks := find_blocks(path, "python")):
                blocks[:0] = [FOR_PYG] * ("torch_geometric" in str(blocks))
                require(path, [sys.executable], "\n".join(blocks), cwd=folder)
    assert count > 0


{"definitions": check_definitions, "manual": check_manual}[sys.argv[1]]()
