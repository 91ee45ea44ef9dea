"""A result does not depend on how it is asked for. Dense PyTorch is the oracle.

As a program, this file runs what a test has saved, for the test to compare.
"""

import contextlib
import itertools
import subprocess
import sys

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

LAYOUTS = ["entries", "uncoalesced", "coo", "csr", "csc", "bsr", "bsc"]
COMBINERS = ["=", "+=", "-=", "mean=", "max=", "min="]
SHAPE = (6, 4)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.compiler.reset()
    return request.param


class Case:
    """A random sparse matrix in a layout, and its entries as that stores them."""

    def __init__(self, layout, combiner, device="cpu"):
        rng = np.random.default_rng([LAYOUTS.index(layout), COMBINERS.index(combiner)])
        self.layout, self.combiner = layout, combiner
        self.text = f"C[i,n] {combiner} A[i,k] * B[k,n]"
        # The last two rows are empty, and 18 entries in 16 cells have duplicates.
        coords = rng.integers(0, 4, (2, 18))
        block = (2, 2) if layout in ("bsr", "bsc") else (1, 1)
        if layout not in ("entries", "uncoalesced"):
            cells = np.unique(coords[:, : 18 // block[0] ** 3] // block[0], axis=1)
            cells = cells[:, np.lexsort(cells)] if layout in ("csc", "bsc") else cells
            offsets = np.indices(block).reshape(2, 1, -1)
            coords = (block[0] * cells[:, :, None] + offsets).reshape(2, -1)
        self.coords, self.block = torch.tensor(coords, device=device), block
        self.values, self.B, self.start, self.weights = (
            torch.tensor(rng.normal(size=size), device=device)
            for size in (coords.shape[1], (4, 3), (6, 3), (6, 3))
        )

    def store(self, values):
        """What `insum.sparse` takes."""
        if self.layout == "entries":
            return self.coords, values, SHAPE
        if self.layout in ("uncoalesced", "coo"):
            coalesced = self.layout == "coo"
            return torch.sparse_coo_tensor(
                self.coords, values, SHAPE, is_coalesced=coalesced
            )
        side, major = self.block[0], int(self.layout.endswith("c"))
        cells = self.coords[:, :: side * side] // side
        lines = torch.arange(SHAPE[major] // side + 1, device=values.device)
        return torch.sparse_compressed_tensor(
            torch.searchsorted(cells[major].contiguous(), lines),
            cells[1 - major].contiguous(),
            values.reshape(-1, *self.block) if side > 1 else values,
            SHAPE,
            layout=getattr(torch, f"sparse_{self.layout}"),
        )

    def run(self, A, B):
        return insum.einsum(self.text, C=self.start.clone(), A=A, B=B)

    def expect(self, values, B):
        terms = values[:, None] * B[self.coords[1]]
        rows = self.coords[0, :, None].expand_as(terms)
        keeps = self.combiner not in ("=", "mean=")
        return (self.start * keeps).scatter_reduce(
            0,
            rows,
            -terms if self.combiner == "-=" else terms,
            {"mean=": "mean", "max=": "amax", "min=": "amin"}.get(self.combiner, "sum"),
            include_self=keeps,
        )


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_and_without_gradients(device, layout, combiner):
    case = Case(layout, combiner, device)
    expected = case.expect(case.values, case.B)
    modes = contextlib.nullcontext, torch.no_grad, torch.inference_mode
    for of_A, of_B, mode in itertools.product((False, True), (False, True), modes):
        stored = case.store(case.values.clone())
        (stored[1] if layout == "entries" else stored).requires_grad_(of_A)
        B, early = case.B.clone().requires_grad_(of_B), insum.sparse(stored)
        with mode():
            late = insum.sparse(stored)
            for A in early, late, *([] if layout == "entries" else [stored]):
                torch.testing.assert_close(case.run(A, B), expected)
            assert late.coords.long().equal(case.coords)
            assert late.values.equal(case.values)
        found = case.run(late, B)
        torch.testing.assert_close(found, expected)
        assert found.requires_grad == (of_A or of_B)


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("layout", ["entries", "uncoalesced", "coo", "csr"])
def test_gradients(device, layout, combiner):
    case = Case(layout, combiner, device)
    values, B = case.values.requires_grad_(), case.B.requires_grad_()
    # PyTorch cannot give duplicates different gradients.
    fixed = layout == "uncoalesced" and combiner in ("max=", "min=")
    A = insum.sparse(case.store(values.detach() if fixed else values))
    found, expected = (
        torch.autograd.grad(C, [B] if fixed else [values, B], case.weights)
        for C in (case.run(A, B), case.expect(values, B))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_compiled_or_not(device, combiner):
    cases = [Case(layout, combiner, device) for layout in LAYOUTS]
    patterns = [insum.sparse(case.store(case.values)) for case in cases]

    def run_all(values, Bs):
        fixed = [case.run(A, B) for case, A, B in zip(cases, patterns, Bs, strict=True)]
        return [*fixed, cases[0].run(patterns[0].with_values(values), Bs[0])]

    compiled = torch.compile(run_all, fullgraph=True, backend="aot_eager")
    values = (-2 * cases[0].values).requires_grad_()
    Bs = [case.B.requires_grad_() for case in cases]
    expected = [case.expect(case.values, case.B) for case in cases]
    expected.append(cases[0].expect(values, Bs[0]))
    with torch.inference_mode():
        torch.testing.assert_close(compiled(values, Bs), expected)
    found, expected = (
        (
            results,
            torch.autograd.grad(torch.stack(results).square().sum(), [values, *Bs]),
        )
        for results in (compiled(values, Bs), expected)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("values", "a"),
    [
        (torch.tensor([2**53 + 1, 3]), 3),
        (torch.tensor([200, 3], dtype=torch.uint8), 3),
        (torch.tensor([True, True]), 3),
        (torch.tensor([1j, 2]), 0.5),
    ],
)
def test_types_compiled_or_not(values, a):
    pattern = insum.sparse(([[0, 1], [1, 0]], torch.ones(2), (2, 2)))
    wide = values if values.is_complex() else values.long()

    def run(values, x):
        A = pattern.with_values(values)
        return insum.einsum("S[i,j] = a * A[i,j]", a=a, A=A).values, A.rmatvec(x)

    torch.compiler.reset()
    x = torch.tensor([1, 10]).to(wide.dtype)
    eager = run(values, x)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")(values, x)
    torch.testing.assert_close(compiled, eager, rtol=0, atol=0)
    expected = a * wide, (wide.conj() * x).flip(0)
    torch.testing.assert_close(eager, expected, rtol=0, atol=0, check_dtype=False)


def test_a_numpy_output_is_written_under_compile():
    def add(y, x):
        insum.einsum("y[i] += x[i]", y=y, x=x)

    y = np.ones(2, np.float32)
    torch.compile(add, backend="aot_eager")(y, torch.ones(2))
    assert y.tolist() == [2, 2]


class Layers(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.patterns = [insum.sparse(case.store(case.values)) for case in cases]
        self.values = torch.nn.Parameter(2 * cases[0].values)
        self.kept = self.patterns[0].with_values(self.values)
        self.flip = insum.compile(
            "C[i,n] = B[I[i],n]", constants={"I": np.array([3, 2, 1, 0])}
        )

    def forward(self, B):
        first = self.cases[0]
        sampled = insum.einsum("S[i,k] = A[i,k] * B[k,n]", A=self.patterns[0], B=B)
        return [
            *(
                case.run(A, B)
                for case, A in zip(self.cases, self.patterns, strict=True)
            ),
            first.run(self.patterns[0].with_values(self.values), B),
            first.run(self.kept, B),
            first.run(sampled, B),
            self.flip(B=B),
        ]

    def expect(self, B):
        first = self.cases[0]
        return [
            *(case.expect(case.values, B) for case in self.cases),
            *[first.expect(self.values, B)] * 2,
            first.expect(first.values * B.sum(1)[first.coords[1]], B),
            B.flip(0),
        ]


def test_in_another_process(tmp_path):
    layers = Layers([Case(*pair) for pair in zip(LAYOUTS, itertools.cycle(COMBINERS))])
    B = layers.cases[0].B
    for strict in False, True:
        program = torch.export.export(layers, (torch.zeros_like(B),), strict=strict)
        torch.testing.assert_close(program.module()(B), layers.expect(B))
        torch.export.save(program, tmp_path / f"{strict}.pt2")
    tensors = [(each.text, each.start) for each in layers.cases], layers.patterns, B
    torch.save(tensors, tmp_path / "tensors.pt")
    subprocess.run([sys.executable, __file__, tmp_path], check=True)
    *exported, unpickled = torch.load(tmp_path / "results.pt")
    torch.testing.assert_close(exported, [layers.expect(B)] * 4)
    torch.testing.assert_close(unpickled, layers.expect(B)[: len(LAYOUTS)])


def run_what_was_saved(folder):
    import insum.torch

    # These take the place that the first process gave to its own tensors.
    others = [insum.sparse(([[0], [0]], torch.ones(1), SHAPE)) for _ in range(2000)]
    calls, patterns, B = torch.load(f"{folder}/tensors.pt", weights_only=False)
    results = []
    for strict in False, True:
        module = torch.export.load(f"{folder}/{strict}.pt2").module()
        results += [module(B), module(B)]
    results.append(
        [
            insum.einsum(text, C=start, A=A, B=B)
            for (text, start), A in zip(calls, patterns, strict=True)
        ]
    )
    torch.save(results, f"{folder}/results.pt")
    return others


if __name__ == "__main__":
    run_what_was_saved(sys.argv[1])
