"""Equivariant tensor products in f32, with a weight matrix for each sample and path."""

import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gpu
import torch
from common import Result

import insum

EXAMPLE = runpy.run_path(
    str(Path(__file__).parents[1] / "examples" / "tensor_product.py")
)
SAMPLES = 10_000
SIZES = (1, 16), (2, 32), (3, 64)


class Product:
    def __init__(self, highest: int, channels: int, shared: bool = False) -> None:
        torch.manual_seed(0)
        self.tables = EXAMPLE["make_tables"](highest)
        self.tables["V"] = self.tables["V"].astype("float32")
        self.statement = EXAMPLE["SHARED" if shared else "PER_SAMPLE"]
        components, paths = (highest + 1) ** 2, int(self.tables["L"].max()) + 1
        self.X = torch.randn(SAMPLES, components, channels, device="cuda")
        self.Y = torch.randn(SAMPLES, components, device="cuda")
        self.W = torch.randn(
            [SAMPLES] * (not shared) + [paths, channels, channels], device="cuda"
        )
        self.Z = torch.empty_like(self.X)
        self.expected = torch.zeros_like(self.X, dtype=torch.float64)
        for path in range(paths):
            mixed = self.X.double() @ self.W[..., path, :, :].double()
            chosen = self.tables["L"] == path
            for i, j, k, value in zip(
                *(self.tables[name][chosen] for name in "IJKV"), strict=True
            ):
                self.expected[:, i] += float(value) * mixed[:, j] * self.Y[:, k, None]

    def call(self, schedule: str | None = None) -> Callable[[], object]:
        f = insum.compile(self.statement, constants=self.tables, schedule=schedule)
        call = partial(f, Z=self.Z, X=self.X, Y=self.Y, W=self.W)
        gpu.check(call, self.Z.flatten(1), self.expected.flatten(1))
        return call


def against_floor(_: Path | None) -> Iterator[Result]:
    for highest, channels in SIZES:
        product = Product(highest, channels)
        floor = gpu.floor_microseconds(product.X, product.Y, product.W, product.Z)
        time = gpu.microseconds(product.call())
        yield Result(f"degree {highest}, {channels} channels", "µs", time, floor)


def transposed(_: Path | None) -> Iterator[Result]:
    for highest, channels in SIZES:
        product = Product(highest, channels)
        usual = gpu.microseconds(product.call())
        product.statement = product.statement.replace("u,w]", "w,u]")
        product.W = product.W.mT.contiguous()
        time = gpu.microseconds(product.call())
        yield Result(f"degree {highest}, {channels} channels", "µs", time, usual)


def time_openequivariance(highest: int, channels: int, shared: bool) -> float:
    """The same paths, in its own layout and basis, checked against e3nn."""
    import openequivariance
    from e3nn import o3

    features = o3.Irreps(
        [(channels, (each, (-1) ** each)) for each in range(highest + 1)]
    )
    harmonics = o3.Irreps.spherical_harmonics(highest)
    options = {"shared_weights": shared, "internal_weights": False}
    reference = o3.FullyConnectedTensorProduct(
        features, harmonics, features, **options
    ).cuda()
    paths = [tuple(each[:5]) for each in reference.instructions]
    problem = openequivariance.TPProblem(
        str(features), str(harmonics), str(features), paths, **options
    )
    X, Y = (
        torch.randn(SAMPLES, each.dim, device="cuda") for each in (features, harmonics)
    )
    W = torch.randn([SAMPLES] * (not shared) + [reference.weight_numel], device="cuda")
    peer = openequivariance.TensorProduct(problem)
    few = W if shared else W[:100]
    reordered = peer.reorder_weights_from_e3nn(few, has_batch_dim=not shared)
    torch.testing.assert_close(
        peer(X[:100], Y[:100], reordered),
        reference(X[:100], Y[:100], few),
        atol=1e-3,
        rtol=1e-3,
    )
    return gpu.kernel_microseconds(partial(peer, X, Y, W))


def against_openequivariance(_: Path | None) -> Iterator[Result]:
    for shared in False, True:
        for highest, channels in SIZES:
            name = (
                f"degree {highest}, {channels} channels" + ", shared weights" * shared
            )
            time = gpu.kernel_microseconds(Product(highest, channels, shared).call())
            yield Result(
                name, "µs", time, time_openequivariance(highest, channels, shared)
            )
