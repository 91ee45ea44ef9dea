"""An output-stationary convolution in Triton, which skips the offsets that a tile lacks."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
import triton
import triton.language as tl


def _convolve(
    Out: tl.tensor,
    In: tl.tensor,
    W: tl.tensor,
    Row: tl.tensor,
    Nbr: tl.tensor,
    Starts: tl.tensor,
    Offsets: tl.tensor,
    voxels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    i, m = tile * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    parts = WIDTH // DEPTH
    for step in range(
        tl.load(Starts + tile) * parts, tl.load(Starts + tile + 1) * parts
    ):
        z = tl.load(Offsets + step // parts)
        c = step % parts * DEPTH + tl.arange(0, DEPTH)
        j = tl.load(Nbr + z * voxels + i, i < voxels, -1)[:, None]
        weights = tl.load(W + (z * WIDTH + c[:, None]) * WIDTH + m)
        sums = tl.dot(tl.load(In + j * WIDTH + c, j >= 0, 0), weights, sums)
    row = tl.load(Row + i, i < voxels, -1)[:, None]
    tl.store(Out + row * WIDTH + m, sums.to(tl.float16), row >= 0)


def settings(
    Out: torch.Tensor,
    In: torch.Tensor,
    W: torch.Tensor,
    Row: torch.Tensor,
    Nbr: torch.Tensor,
) -> Iterator[Callable[[], object]]:
    kernel = triton.jit(_convolve)
    depths = {min(depth, In.shape[1]) for depth in (64, 128)}
    for rows, warps in (64, 4), (128, 4), (128, 8):
        padded = torch.nn.functional.pad(Nbr >= 0, (0, -len(Row) % rows))
        used = padded.unflatten(1, (-1, rows)).any(2).T
        starts = torch.nn.functional.pad(used.sum(1).cumsum(0), (1, 0)).int()
        offsets = used.nonzero()[:, 1].int()
        for depth, stages in itertools.product(depths, (2, 4)):
            yield partial(
                kernel[(len(used),)],
                *(
                    Out,
                    In,
                    W,
                    Row,
                    Nbr,
                    starts,
                    offsets,
                    len(Row),
                    In.shape[1],
                    rows,
                    depth,
                ),
                num_warps=warps,
                num_stages=stages,
            )
