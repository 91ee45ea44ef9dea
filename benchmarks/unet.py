"""A training step of a small sparse U-Net in f16, maps included, beside spconv's."""

import importlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import torch
from common import Result
from convolution import find_voxels, list_clouds

from insum.torch import SparseConv

WIDTHS = 32, 64, 128
PEERS = "spconv", "spconv_triton"


class _Network(torch.nn.Module):
    """Each level has two 3×3×3 layers, and 2×2×2 ones lead down from it and back."""

    def __init__(self, same: Any, down: Any, up: Any) -> None:
        super().__init__()
        steps = [*enumerate(itertools.pairwise(WIDTHS))]
        self.first, self.last = (
            torch.nn.ModuleList(same(x, x, level) for level, x in enumerate(WIDTHS))
            for _ in range(2)
        )
        self.down = torch.nn.ModuleList(down(a, b, level) for level, (a, b) in steps)
        self.up = torch.nn.ModuleList(up(b, a, level) for level, (a, b) in steps)


class Ours(_Network):
    def __init__(self) -> None:
        def make(size: int, stride: int, inputs: int, outputs: int, _: int) -> Any:
            return SparseConv(inputs, outputs, size, stride, bias=False)

        super().__init__(*(partial(make, *x) for x in ((3, 1), (2, 2), (2, 2))))

    def forward(self, x: Any, coords: Any) -> Any:
        # The maps come first, so that their waits leave no layer waiting.
        maps, steps = [], []
        levels: Any = itertools.zip_longest(self.first, self.down)
        for layer, down in levels:
            maps.append(layer.find_neighbours(coords))
            if down:
                steps.append(down.find_neighbours(coords))
                coords = steps[-1].coords

        def descend(x: Any, level: int) -> Any:
            x = self.first[level](x, maps[level]).relu()
            if level < len(steps):
                y = descend(self.down[level](x, steps[level]).relu(), level + 1)
                x = x + self.up[level](y, steps[level].transposed())
            return self.last[level](x, maps[level]).relu()

        return descend(x, 0)


class Theirs(_Network):
    def __init__(self, package: str, ours: Ours, shape: list[int]) -> None:
        library = importlib.import_module(f"{package}.pytorch")

        def make(kind: str, key: str, *sizes: int) -> Callable[..., Any]:
            return lambda inputs, outputs, level: getattr(library, kind)(
                inputs,
                outputs,
                *sizes,
                bias=False,
                indice_key=f"{key}{level}",
                fp32_accum=True,
            )

        super().__init__(
            make("SubMConv3d", "same", 3),
            make("SparseConv3d", "down", 2, 2),
            make("SparseInverseConv3d", "down", 2),
        )
        self.make = partial(library.SparseConvTensor, spatial_shape=shape, batch_size=1)
        for own, other in zip(self.parameters(), ours.parameters(), strict=True):
            own.data = other.data.permute(2, 0, 1).reshape(own.shape).contiguous()

    def forward(self, x: Any, places: Any) -> Any:
        def activate(x: Any) -> Any:
            return x.replace_feature(x.features.relu())

        def descend(x: Any, level: int) -> Any:
            x = activate(self.first[level](x))
            if level < len(self.down):
                y = descend(activate(self.down[level](x)), level + 1)
                x = x.replace_feature(x.features + self.up[level](y).features)
            return activate(self.last[level](x))

        return descend(self.make(x, places), 0).features


def _step(network: Any, x: Any, coords: Any, seed: Any) -> list[torch.Tensor]:
    """The result, and the gradients of the input and of every weight."""
    y = network(x, coords)
    return [y, *torch.autograd.grad(y, [x, *network.parameters()], seed)]


def measure(name: str, coords: torch.Tensor) -> Result:
    torch.manual_seed(0)
    coords = coords - coords.amin(0)
    shape = (coords.amax(0) // 4 * 4 + 4).tolist()
    x, seed = torch.randn(2, len(coords), WIDTHS[0], device="cuda").half()
    network = Ours().cuda().half()
    ours = partial(_step, network, x.requires_grad_(), coords, seed)
    places = torch.nn.functional.pad(coords, (1, 0))
    times: dict[str, Any] = {}
    for package in PEERS:
        peer = partial(_step, Theirs(package, network, shape), x, places, seed)
        for left, right in zip(ours()[:2], peer(), strict=False):
            # A rounding that flips a ReLU changes whole terms of a gradient.
            if not (left - right).float().norm() <= 0.05 * right.float().norm():
                raise ArithmeticError("the result is wrong, so it was not timed")
        times[package] = gpu.step_microseconds(peer, 3)
    time = gpu.step_microseconds(ours, 3)
    return Result(name, "µs", time, min(times.values()), times)


def run(data: Path | None) -> Iterator[Result]:
    for name, points in list_clouds(data):
        yield measure(name, find_voxels(points))
