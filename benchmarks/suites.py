"""The list of suites."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path

from common import Result, Suite


def load(
    module: str, function: str, *first: object
) -> Callable[[Path | None], Iterator[Result]]:
    """A suite imports its peers only when it runs."""
    return lambda data: getattr(importlib.import_module(module), function)(*first, data)


def beside_cusparse(title: str, width: tuple[int, ...], dtype: str) -> Suite:
    run = load("gpu_products", "graphs", width, dtype)
    return Suite(title, run, "the best cuSPARSE algorithm", needs_gpu=True)


def on_both(name: str, title: str, function: str, peer: str) -> dict[str, Suite]:
    return {
        name: Suite(title, load("choices", function, "cuda"), peer, needs_gpu=True),
        f"cpu-{name}": Suite(title, load("choices", function, "cpu"), peer),
    }


def attention(name: str, title: str) -> dict[str, Suite]:
    return {
        name + ending: Suite(
            f"{title}, f32, 4 heads of 32{rest}",
            load("layers", "attention", name, bool(ending)),
            "PyG's formulas under torch.compile",
            needs_gpu=True,
        )
        for ending, rest in (("", ""), ("-backward", ", with its gradients"))
    }


def generality(prefix: str, device: str) -> dict[str, Suite]:
    return {
        f"{prefix}generality{ending}": Suite(
            f"Ordinary statements{rest}, transposed and with gradients too",
            load("generality", "run", device, bool(ending)),
            "the best of PyTorch, eager and compiled",
            needs_gpu=device == "cuda",
        )
        for ending, rest in (("", ""), ("-aside", " that are kept aside"))
    }


SUITES = {
    "graphs": beside_cusparse("Sparse × dense, f32, 128 columns", (128,), "float32"),
    "narrow": beside_cusparse("Sparse × dense, f32, 32 columns", (32,), "float32"),
    "half": beside_cusparse("Sparse × dense, f16, 128 columns", (128,), "float16"),
    "spmv": beside_cusparse("Sparse × vector, f32", (), "float32"),
    "integers": Suite(
        "A boolean or integer matrix × f32, with 128 columns and with one",
        load("gpu_products", "integers"),
        "the same matrix in f32",
        needs_gpu=True,
    ),
    "sddmm": Suite(
        "Dense × dense at a pattern, f32, 128 deep",
        load("gpu_products", "sampled"),
        "cuSPARSE",
        needs_gpu=True,
    ),
    "sharing": Suite(
        "Sparse × dense, f32, with gathered rows shared in registers",
        load("gpu_products", "sharing"),
        "Insum's default",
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
    "blocks-transposed": Suite(
        "The same in blocks, with one tensor stored transposed",
        load("blocks", "transposed"),
        "Insum with none transposed",
        needs_gpu=True,
    ),
    "blocks-backward": Suite(
        "A linear layer in blocks, 4096³ in f16, with both gradients",
        load("blocks", "training"),
        "the dense layer",
        needs_gpu=True,
    ),
    "dense": Suite(
        "Dense × dense in f16",
        load("instructions", "dense"),
        "cuBLAS",
        needs_gpu=True,
    ),
    "two-of-four": Suite(
        "2:4 × dense in f16",
        load("instructions", "two_of_four"),
        "dense cuBLAS",
        needs_gpu=True,
    ),
    "fp8": Suite(
        "4096³ in fp8, in blocks",
        load("instructions", "fp8"),
        "Insum in f16",
        needs_gpu=True,
    ),
    **{
        f"convolution-{name}": Suite(
            f"The gradient of {operand} in {'SparseConv' if as_module else 'a convolution'}, f16",
            load("convolution", "gradients", operand, as_module),
            "the forward pass",
            needs_gpu=True,
        )
        for name, operand, as_module in (
            ("input", "In", True),
            ("scatter", "In", False),
            ("weights", "W", True),
        )
    },
    **{
        "convolution" + f"-{channels}" * (channels < 128): Suite(
            f"3×3×3 submanifold, {channels} channels, f16",
            load("convolution", "against_triton", channels),
            "Triton, tuned",
            needs_gpu=True,
        )
        for channels in (32, 64, 128)
    },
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
    "unet": Suite(
        "A training step of a sparse U-Net, maps included, f16",
        load("unet", "run"),
        "the better of spconv and spconv-triton",
        needs_gpu=True,
        package="spconv_triton",
    ),
    "tensor-products": Suite(
        "Equivariant products, f32, weights for each of 10,000 samples",
        load("tensor_products", "against_floor"),
        "the memory floor",
        needs_gpu=True,
    ),
    "tensor-products-transposed": Suite(
        "The same, with each weight matrix stored transposed",
        load("tensor_products", "transposed"),
        "Insum with the usual weights",
        needs_gpu=True,
    ),
    "tensor-products-oeq": Suite(
        "Equivariant products, also with shared weights",
        load("tensor_products", "against_openequivariance"),
        "OpenEquivariance",
        needs_gpu=True,
        package="openequivariance",
    ),
    "experts": Suite(
        "Gather, grouped product and scatter, bf16",
        load("experts", "against_pytorch", False),
        "PyTorch's grouped GEMM",
        needs_gpu=True,
    ),
    "experts-backward": Suite(
        "The same, with three gradients",
        load("experts", "against_pytorch", True),
        "PyTorch's grouped GEMM",
        needs_gpu=True,
    ),
    **{
        f"attention-{side}{ending}": Suite(
            f"Attention in {side}×{side} blocks, bf16, 8,192 tokens, 16 heads{rest}",
            load("block_attention", "run", side, bool(ending)),
            "FlexAttention at its best",
            needs_gpu=True,
        )
        for side in (128, 32)
        for ending, rest in (("", ""), ("-backward", ", with its gradients"))
    },
    **{
        f"attention-{name}{ending}": Suite(
            f"Attention {title}, bf16{rest}",
            load("attention_forms", name, bool(ending)),
            peer,
            needs_gpu=True,
        )
        for name, title, peer in (
            ("pages", "in blocks, over keys in pages", "a gather and FlexAttention"),
            ("dense", "without a mask", "PyTorch's fastest fused attention"),
        )
        for ending, rest in (("", ""), ("-backward", ", with its gradients"))
    },
    "widths": Suite(
        "Sparse × dense, f32, about 128 columns",
        load("sweeps", "widths"),
        "the best neighbour's throughput",
        needs_gpu=True,
    ),
    "waves": Suite(
        "f16, 32×32 blocks at 50% sparsity",
        load("sweeps", "waves"),
        "Insum with no row split",
        needs_gpu=True,
    ),
    "sizes": Suite(
        "f16, 32×32 blocks at 90% sparsity",
        load("sweeps", "sizes"),
        "the best neighbour's throughput",
        needs_gpu=True,
    ),
    **on_both("formats", "The automatic format", "formats", "the best forced format"),
    **on_both(
        "densities",
        "The automatic format for random entries, with precision=fast",
        "densities",
        "the better of sparse and dense",
    ),
    "generality-tuning": Suite(
        "The default schedules of ordinary statements",
        load("generality", "against_tuner"),
        "what 10 s of tuning find",
        needs_gpu=True,
    ),
    **on_both("tuning", "The default schedule", "tuning", "what 10 s of tuning find"),
    "new": Suite(
        "A new CSR matrix in each call, f32, 128 columns",
        load("new_patterns", "on_gpu"),
        "torch.sparse.mm",
        needs_gpu=True,
    ),
    "cpu-new": Suite(
        "A SciPy matrix passed to one call, f32, 32 columns",
        load("new_patterns", "on_cpu", (32,)),
        "SciPy",
    ),
    "cpu-new-spmv": Suite(
        "The same with a vector", load("new_patterns", "on_cpu", ()), "SciPy"
    ),
    "planning": Suite(
        "Planning a matrix that is on the GPU",
        load("new_patterns", "planning"),
        "five products with 128 columns, or 150 µs",
        needs_gpu=True,
    ),
    "planning-memory": Suite(
        "The peak memory of planning a large graph, over that of the matrix in COO",
        load("large_graphs", "memory"),
        needs_gpu=True,
    ),
    "small-layer": Suite(
        "The host's time for a small product and its gradient",
        load("new_patterns", "small_layer"),
        "a bare autograd function",
        needs_gpu=True,
    ),
    "large": Suite(
        "Large graphs, f32, 128 columns",
        load("large_graphs", "run"),
        "the best cuSPARSE algorithm",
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
        load("sparse_products", "squares_on_gpu", True),
        "cuSPARSE, symbolic phase included",
        needs_gpu=True,
    ),
    "squares-first": Suite(
        "The same, with the symbolic phase",
        load("sparse_products", "squares_on_gpu", False),
        "cuSPARSE",
        needs_gpu=True,
    ),
    "squares-memory": Suite(
        "The peak memory of A × A, over that of the operand and the result",
        load("sparse_products", "memory_of_squares_on_gpu"),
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
    "distances": Suite(
        "Squared distances over 10⁶ edges, f32, 64 features",
        load("distances", "against_pytorch"),
        "torch.compile",
        needs_gpu=True,
    ),
    "gcn": Suite(
        "A training step of a three-layer GCN, 128 wide",
        load("training", "gcn"),
        "PyG at its best",
        needs_gpu=True,
    ),
    "models": Suite(
        "A training step of unchanged PyG models, with the backend insum",
        load("models", "whole_graphs"),
        "the same under Inductor",
        needs_gpu=True,
        package="torch_geometric",
    ),
    "models-sampled": Suite(
        "The same, with another mini-batch in each step",
        load("models", "mini_batches"),
        "the same under Inductor",
        needs_gpu=True,
        package="torch_geometric",
    ),
    "jax-product": Suite(
        "Sparse × dense with both gradients under jit, f32, 128 columns",
        load("under_jit", "run", "product"),
        "the better of BCOO and segment_sum",
        needs_gpu=True,
        package="jax",
    ),
    "jax-attention": Suite(
        "A graph transformer with its gradients under jit, f32, 4 heads of 32",
        load("under_jit", "run", "attention"),
        "segment_max and segment_sum",
        needs_gpu=True,
        package="jax",
    ),
    **{
        f"exported-{work}": Suite(
            f"{title} as JAX exports it, on unsorted edges, f32",
            load("exported", "run", work),
            "XLA's own code",
            needs_gpu=True,
            package="jax",
        )
        for work, title in (("layer", "A graph layer"), ("attention", "Attention"))
    },
    **attention("transformer", "A graph transformer"),
    **attention("gatv2", "GATv2"),
    **attention("edge-list", "A graph transformer on unsorted edges"),
    "transformer-step": Suite(
        "A graph transformer with its gradients, on the wall clock",
        load("layers", "wall_clock", True),
        "PyG's formulas under torch.compile",
        needs_gpu=True,
    ),
    "transformer-step-serial": Suite(
        "The same, with autograd on the caller's thread",
        load("layers", "wall_clock", False),
        "PyG's formulas under torch.compile",
        needs_gpu=True,
    ),
    "transformer-edges": Suite(
        "The same in f16, with edge features",
        load("layers", "against_anemoi"),
        "Anemoi's Triton kernel",
        needs_gpu=True,
        package="anemoi",
    ),
    "finish": Suite(
        "relu(sparse × dense + bias), f32, 128 columns",
        load("layers", "finish"),
        "the bare product",
        needs_gpu=True,
    ),
    "gradients": Suite(
        "Both gradients of sparse × dense, f32, 128 columns",
        load("layers", "both_gradients"),
        "the product",
        needs_gpu=True,
    ),
    "layers-first": Suite(
        "The first step of a layer, with compiling and planning",
        load("layers", "compiling", "cuda"),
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
    "cpu-transformer": Suite(
        "A graph transformer with its gradients, f32, 4 heads of 32",
        load("layers", "on_cpu"),
        "PyG's formulas under torch.compile",
    ),
    "cpu-layers-first": Suite(
        "The first step of a layer, with compiling and planning",
        load("layers", "compiling", "cpu"),
    ),
    **generality("", "cuda"),
    **generality("cpu-", "cpu"),
    **{
        prefix + "pruned": Suite(
            "A pruned linear layer, with its gradients too",
            load("pruned", "run", device),
            "PyTorch's dense layer",
            needs_gpu=device == "cuda",
        )
        for prefix, device in (("", "cuda"), ("cpu-", "cpu"))
    },
    "cpu-squares": Suite(
        "A × A, f32, symbolic phase included",
        load("sparse_products", "squares_on_cpu"),
        "SciPy",
    ),
    "cpu-squares-memory": Suite(
        "The peak memory of A × A, over that of the operand and the result",
        load("sparse_products", "memory_of_squares"),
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
        "Reading Matrix Market files", load("reading", "matrices"), "SciPy"
    ),
    "reading-csv": Suite(
        "Reading edge lists and tables",
        load("reading", "tables"),
        "pandas",
        package="pandas",
    ),
    "simulator": Suite("The simulator", load("host_products", "simulator")),
}
