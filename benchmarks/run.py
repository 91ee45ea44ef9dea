"""Checks Insum, times it beside its peers, and writes results.json and charts."""

import argparse
import dataclasses
import importlib.util
import json
import os
import re
import statistics
import warnings
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import charts
from common import Result, Suite

import insum


def load(
    module: str, function: str, *first: object
) -> Callable[[Path | None], Iterator[Result]]:
    """A suite imports its peers only when it runs."""
    return lambda data: getattr(importlib.import_module(module), function)(*first, data)


def beside_cusparse(title: str, width: tuple[int, ...], dtype: str) -> Suite:
    run = load("gpu_products", "graphs", width, dtype)
    return Suite(title, run, "the best cuSPARSE algorithm", needs_gpu=True)


SUITES = {
    "graphs": beside_cusparse("Sparse × dense, f32, 128 columns", (128,), "float32"),
    "narrow": beside_cusparse("Sparse × dense, f32, 32 columns", (32,), "float32"),
    "half": beside_cusparse("Sparse × dense, f16, 128 columns", (128,), "float16"),
    "spmv": beside_cusparse("Sparse × vector, f32", (), "float32"),
    "sddmm": Suite(
        "Dense × dense at a pattern, f32, 128 deep",
        load("gpu_products", "sampled"),
        "cuSPARSE",
        needs_gpu=True,
    ),
    "blocks": Suite(
        "4096³ in f16, in blocks",
        load("blocks", "against_cublas"),
        "dense cuBLAS",
        needs_gpu=True,
    ),
    "blocks-triton": Suite(
        "The same in 32×32 blocks",
        load("blocks", "against_triton"),
        "Triton BSR, tuned",
        needs_gpu=True,
    ),
    "blocks-paper": Suite(
        "The same in 32×32 blocks",
        load("blocks", "against_paper"),
        "the paper's method",
        needs_gpu=True,
    ),
    "convolution": Suite(
        "3×3×3 submanifold, 128 channels, f16",
        load("convolution", "against_triton"),
        "Triton, tuned",
        needs_gpu=True,
    ),
    "convolution-paper": Suite(
        "The same",
        load("convolution", "against_paper"),
        "the paper's method",
        needs_gpu=True,
    ),
    "convolution-spconv": Suite(
        "The same",
        load("convolution", "against_spconv"),
        "spconv",
        needs_gpu=True,
        package="spconv",
    ),
    "tensor-products": Suite(
        "Equivariant products, f32, weights for each of 10,000 samples",
        load("tensor_products", "against_floor"),
        "the memory floor",
        needs_gpu=True,
    ),
    "tensor-products-oeq": Suite(
        "The same, and with shared weights",
        load("tensor_products", "against_openequivariance"),
        "OpenEquivariance",
        needs_gpu=True,
        package="openequivariance",
    ),
    "experts": Suite(
        "Gather, grouped product and scatter, bf16",
        load("experts", "against_pytorch"),
        "PyTorch's grouped GEMM",
        needs_gpu=True,
    ),
    "widths": Suite(
        "Sparse × dense, f32, about 128 columns",
        load("sweeps", "widths"),
        "the best neighbour's throughput",
        needs_gpu=True,
    ),
    "sizes": Suite(
        "f16, 32×32 blocks at 90% sparsity",
        load("sweeps", "sizes"),
        "the best neighbour's throughput",
        needs_gpu=True,
    ),
    "refinement": Suite(
        "A sparse solve to f64 accuracy, with inner products in f32",
        load("refinement", "solves"),
        "the same in f64",
        needs_gpu=True,
    ),
    "squares": Suite(
        "A × A, f32, with the plan reused",
        load("sparse_products", "squares_on_gpu"),
        "cuSPARSE, symbolic phase included",
        needs_gpu=True,
    ),
    "mttkrp": Suite(
        "MTTKRP of rank 32, f32",
        load("sparse_products", "mttkrp"),
        "index_add under torch.compile",
        needs_gpu=True,
    ),
    "backward": Suite(
        "Forward and both gradients, f32, 128 columns",
        load("training", "backward"),
        "torch.sparse",
        needs_gpu=True,
    ),
    "edges": Suite(
        "A new unsorted edge list, f32, 128 columns",
        load("training", "edges", False),
        "index_add under torch.compile",
        needs_gpu=True,
    ),
    "edges-backward": Suite(
        "The same, with both gradients",
        load("training", "edges", True),
        "index_add under torch.compile",
        needs_gpu=True,
    ),
    "gcn": Suite(
        "A training step of a three-layer GCN, 128 wide",
        load("training", "gcn"),
        "PyG at its best",
        needs_gpu=True,
    ),
    "deterministic": Suite(
        "Deterministic sparse × dense, f32, 128 columns",
        load("training", "deterministic"),
        "the default mode",
        needs_gpu=True,
    ),
    "gpu-overheads": Suite(
        "Overheads with PyTorch on the GPU",
        load("overheads", "measure", "cuda"),
        needs_gpu=True,
    ),
    "cpu": Suite(
        "Sparse × dense, f32, 128 columns", load("host_products", "cpu"), "SciPy"
    ),
    "cpu-squares": Suite(
        "A × A, f32, symbolic phase included",
        load("sparse_products", "squares_on_cpu"),
        "SciPy",
    ),
    "sparsifier": Suite(
        "linalg.matmul over CSR, f32, 128 columns",
        load("sparsifier", "products"),
        "MLIR's sparsifier",
    ),
    "cpu-overheads": Suite("Overheads with NumPy", load("overheads", "measure", "cpu")),
    "exchange": Suite(
        "Rows exchanged by one product, over the matrix's rows",
        load("host_products", "exchange"),
    ),
    "reading": Suite(
        "Reading Matrix Market files", load("host_products", "reading"), "SciPy"
    ),
    "simulator": Suite("The simulator", load("host_products", "simulator")),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all that can run"
    )
    parser.add_argument(
        "--data", type=Path, help="a folder whose matrices/ holds .mtx files"
    )
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "build" / "bench"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    if arguments.data and not any(arguments.data.glob("matrices/*.mtx*")):
        parser.error(f"{arguments.data}/matrices has no .mtx files")
    return arguments


def describe_machines() -> tuple[str, str | None]:
    import torch

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = os.environ.get("INSUM_NUM_THREADS", len(os.sched_getaffinity(0)))
    cpu = f"{threads} cores of {model[1] if model else 'a CPU'}"
    return cpu, torch.cuda.get_device_name() if torch.cuda.is_available() else None


def show(result: Result) -> None:
    line = f"  {result.name:48} {result.insum:9.2f} {result.unit:2}"
    if result.speedup:
        line += f" against {result.peer:9.2f}  {result.speedup:5.2f}x"
    for name, value in result.details.items():
        line += (
            f"  {name}={value:.3g}" if isinstance(value, float) else f"  {name}={value}"
        )
    print(line, flush=True)


def main() -> None:
    arguments = parse_arguments()
    warnings.filterwarnings("ignore", "Sparse")
    cpu, gpu = describe_machines()
    versions = {name: metadata.version(name) for name in ("numpy", "scipy", "torch")}
    suites: dict[str, object] = {}
    report = {
        "format": 1,
        "versions": {"insum": insum.__version__, **versions},
        "suites": suites,
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        machine = gpu if suite.needs_gpu else cpu
        print(
            f"{name}: {suite.title}, " + (f"on {machine}" if machine else "needs a GPU")
        )
        if not machine:
            continue
        if suite.package and not importlib.util.find_spec(suite.package):
            print(f"  needs the package {suite.package}")
            continue
        results = []
        for result in suite.run(arguments.data):
            show(result)
            results.append(result)
        entry = {
            "machine": machine,
            "peer": suite.peer,
            "results": [*map(dataclasses.asdict, results)],
        }
        summary = {}
        if speedups := [each.speedup for each in results if each.speedup]:
            summary = {
                "geometric_mean": statistics.geometric_mean(speedups),
                "worst": min(speedups),
            }
            print(
                "  {geometric_mean:.2f}x as a geometric mean, {worst:.2f}x at worst".format(
                    **summary
                )
            )
            charts.draw(arguments.out / f"{name}.svg", suite, results, machine)
        suites[name] = entry | summary
        (arguments.out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"The results are in {arguments.out}")


if __name__ == "__main__":
    main()
