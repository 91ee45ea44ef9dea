"""A 3×3×3 submanifold convolution in f16, over voxels of 5 cm."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import numpy as np
import paper
import torch
import triton_convolution
from common import Result
from numpy.typing import NDArray

import insum
from insum.torch import SparseConv
from insum.voxels import neighbour_map

CHANNELS, VOXEL = 128, 0.05
BY_OUTPUTS = "Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]"
BY_PAIRS = "Out[MX[p,q],m] += MV[p,q] * In[MY[p,q],c] * W[MZ[p],c,m]"


def make_rooms() -> NDArray[np.float64]:
    """The floor, ceiling and walls of 4 × 4 rooms of 5 × 5 × 2.8 m, turned by 20°."""
    along, up = np.arange(0, 20, VOXEL / 2), np.arange(0, 2.8, VOXEL / 2)
    walls = np.arange(5) * 5.0
    parts = (along, along, [0, 2.8]), (walls, along, up), (along, walls, up)
    points = np.concatenate(
        [np.stack(np.meshgrid(*axes), -1).reshape(-1, 3) for axes in parts]
    )
    cos, sin = np.cos(np.radians(20)), np.sin(np.radians(20))
    return np.asarray(points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))


def list_clouds(data: Path | None) -> Iterator[tuple[str, NDArray[np.float64]]]:
    for path in sorted(data.glob("points/*.npy")) if data else ():
        yield path.stem, np.load(path)[:, :3]
    yield "rooms", make_rooms()


def find_voxels(points: NDArray[np.float64]) -> Any:
    return torch.tensor(points / VOXEL, device="cuda").floor().int().unique(dim=0)


class Layer:
    def __init__(self, points: NDArray[np.float64], channels: int = CHANNELS) -> None:
        torch.manual_seed(0)
        self.coords = find_voxels(points)
        self.map = neighbour_map(self.coords)
        self.In = torch.randn(len(self.coords), channels, device="cuda").half()
        self.W = torch.randn(27, channels, channels, device="cuda").half() / 16
        self.Out = torch.empty_like(self.In)
        self.expected = torch.zeros_like(self.In, dtype=torch.float64)
        for inputs, weights in zip(self.map.neighbours, self.W, strict=True):
            terms = self.In[inputs].double() @ weights.double()
            self.expected[self.map.rows] += terms * (inputs >= 0)[:, None]

    def time(self, call: Callable[[], object], roundings: int = 1) -> float:
        gpu.check(call, self.Out, self.expected, roundings)
        return gpu.microseconds(call)

    def by_outputs(self, schedule: str | None = None) -> Callable[[], object]:
        f = insum.compile(BY_OUTPUTS, padding=-1, unique=["Row"], schedule=schedule)
        return partial(
            f,
            Out=self.Out,
            In=self.In,
            W=self.W,
            Row=self.map.rows,
            Nbr=self.map.neighbours,
        )

    def time_gradient(self, name: str, as_module: bool) -> float:
        """That of a step with the gradient of one operand."""
        module = SparseConv(self.W.shape[1], self.W.shape[2], bias=False)
        f = insum.compile(BY_OUTPUTS, padding=-1, unique=["Row"])
        seed = torch.randn_like(self.Out)

        def ours(In: torch.Tensor, W: torch.Tensor) -> Any:
            if as_module:
                given = In, self.map
                return torch.func.functional_call(module, {"weight": W}, given)
            return f(Out=(*seed.shape,), In=In, W=W, Row=rows, Nbr=neighbours)

        def oracle(In: torch.Tensor, W: torch.Tensor) -> Any:
            pairs = zip(neighbours, W, strict=True)
            terms = sum(In[at] @ each * (at >= 0)[:, None] for at, each in pairs)
            return torch.zeros_like(In).index_add(0, rows, torch.as_tensor(terms))

        def step(layer: Callable[..., Any], dtype: torch.dtype) -> Any:
            given = {"In": self.In.detach().to(dtype), "W": self.W.detach().to(dtype)}
            leaf = given[name].requires_grad_()
            return torch.autograd.grad(layer(**given), leaf, seed.to(dtype))

        rows, neighbours = self.map.rows, self.map.neighbours
        gpu.require_close(step(ours, torch.float16), step(oracle, torch.float32))
        return gpu.microseconds(partial(step, ours, torch.float16))

    def time_by_pairs(self) -> float:
        MX, MY, MZ = self.map.groups(128)
        f = partial(
            insum.compile(BY_PAIRS, padding=-1),
            MX=MX,
            MY=MY,
            MZ=MZ,
            MV=(MX >= 0).half(),
        )
        return self.time(lambda: f(Out=self.Out.zero_(), In=self.In, W=self.W))

    def time_triton(self) -> float:
        tensors = self.Out, self.In, self.W, self.map.rows, self.map.neighbours
        return min(map(self.time, triton_convolution.settings(*tensors)))

    def time_paper(self, group: int) -> float:
        neighbours = self.map.neighbours[:, self.map.rows.argsort()]
        offset, output = (neighbours >= 0).nonzero().T
        pairs = output, neighbours[offset, output].long()
        arrays = paper.group(offset, group, *pairs, torch.ones_like(offset).half())
        call = paper.compiled(paper.convolution, self.Out, self.In, self.W, *arrays)
        return self.time(call, roundings=4)

    def time_spconv(self) -> float:
        """Its implicit GEMM, with the map already built and the kernel already tuned."""
        import spconv.pytorch as spconv

        places = torch.nn.functional.pad(self.coords - self.coords.amin(0), (1, 0))
        shape = (places.amax(0)[1:] + 1).tolist()
        layer = spconv.SubMConv3d(
            CHANNELS, CHANNELS, 3, bias=False, indice_key="map", fp32_accum=True
        )
        layer = layer.cuda().half().eval().requires_grad_(False)
        layer.weight.copy_(self.W.permute(2, 0, 1).reshape(layer.weight.shape))
        first = layer(spconv.SparseConvTensor(self.In, places, shape, 1))
        gpu.check(lambda: self.Out.copy_(first.features), self.Out, self.expected, 4)
        return gpu.kernel_microseconds(partial(layer, first.replace_feature(self.In)))


def make_layers(
    data: Path | None, channels: int = CHANNELS
) -> Iterator[tuple[str, Layer]]:
    for name, points in list_clouds(data):
        yield name, Layer(points, channels)


def gradients(operand: str, as_module: bool, data: Path | None) -> Iterator[Result]:
    for channels in 32, 64, 128:
        for name, layer in make_layers(data, channels):
            forward = layer.time(layer.by_outputs())
            time = layer.time_gradient(operand, as_module) - forward
            yield Result(f"{name}, {channels} channels", "µs", time, forward)


def against_triton(channels: int, data: Path | None) -> Iterator[Result]:
    for name, layer in make_layers(data, channels):
        time = layer.time(layer.by_outputs())
        details: dict[str, float | str] = {
            "voxels": str(len(layer.coords)),
            "pairs": str(int((layer.map.neighbours >= 0).sum())),
            "map_in_layers": gpu.step_microseconds(partial(neighbour_map, layer.coords))
            / time,
            "workspace_bytes": gpu.peak_bytes(layer.by_outputs()),
        }
        yield Result(name, "µs", time, layer.time_triton(), details)


def against_paper(data: Path | None) -> Iterator[Result]:
    for name, layer in make_layers(data):
        peer = min(map(layer.time_paper, (64, 128)))
        yield Result(
            name,
            "µs",
            layer.time(layer.by_outputs()),
            peer,
            {"by_pairs": layer.time_by_pairs()},
        )


def against_spconv(data: Path | None) -> Iterator[Result]:
    for name, layer in make_layers(data):
        gpu.check(layer.by_outputs(), layer.Out, layer.expected)
        yield Result(
            name, "µs", gpu.kernel_microseconds(layer.by_outputs()), layer.time_spconv()
        )
