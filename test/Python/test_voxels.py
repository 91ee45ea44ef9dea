"""Neighbour maps, and the convolutions that they make."""

import itertools

import numpy as np
import pytest

import insum
from insum.voxels import neighbour_map, voxelise

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)
CONVOLUTION = "Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]"


@pytest.fixture(
    params=[
        "numpy",
        "torch",
        pytest.param("torch on a GPU", marks=pytest.mark.gpu),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def convert(request):
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    device = "cuda" if "GPU" in request.param else "cpu"
    return (
        np.asarray
        if request.param == "numpy"
        else lambda x: torch.tensor(x, device=device)
    )


def list_pairs(found):
    """Each (output voxel, offset, input)."""
    coords, rows = found.coords.tolist(), found.rows.tolist()
    assert sorted(rows) == list(range(len(coords)))
    return {
        (tuple(coords[row]), offset, neighbour)
        for offset, neighbours in zip(
            found.offsets, found.neighbours.tolist(), strict=True
        )
        for row, neighbour in zip(rows, neighbours, strict=True)
        if neighbour >= 0
    }


@pytest.mark.parametrize(
    ("kernel", "stride", "options", "spread"),
    [
        (3, 1, {}, 1),
        (5, 1, {"batched": True}, 1),
        ((1, 2, 3), 1, {}, 1),
        (3, 1, {"submanifold": False}, 1),
        (2, 2, {"batched": True}, 1),
        (3, (2, 1, 3), {}, 1),
        (3, 1, {}, 10**5),
        (3, 1, {"dilation": 2, "batched": True}, 1),
        ((2, 3, 4), (2, 2, 3), {"dilation": (3, 2, 2)}, 1),
        (1, 3, {}, 1),
    ],
)
def test_the_pairs_are_those_of_the_definition(
    convert, kernel, stride, options, spread
):
    batch = options.get("batched", False)
    coords = np.argwhere(rng.random((2,) * batch + (6, 5, 4)) < 0.3) - 2
    coords[len(coords) // 2 :] += spread - 1
    coords = rng.permutation(coords).astype(np.int32)
    found = neighbour_map(convert(coords), kernel, stride, **options)
    assert type(found.neighbours) is type(convert(coords))

    gaps = np.broadcast_to(options.get("dilation", 1), 3)
    ranges = [
        gap * np.arange(-((k - 1) // 2), k // 2 + 1)
        for k, gap in zip(np.broadcast_to(kernel, 3), gaps, strict=True)
    ]
    assert found.offsets == tuple(itertools.product(*ranges))
    same = options.get("submanifold", stride == 1)
    steps = np.r_[[1] * batch, np.broadcast_to(stride, 3)].astype(int)
    expected = set()
    for (number, voxel), offset in itertools.product(enumerate(coords), found.offsets):
        centre, rest = np.divmod(voxel - np.r_[[0] * batch, offset].astype(int), steps)
        if not rest.any() and (not same or (coords == centre).all(1).any()):
            expected.add((tuple(centre.tolist()), offset, number))
    assert list_pairs(found) == expected
    assert len(found.coords) == len({each[0] for each in expected})
    assert not same or found.coords.tolist() == coords.tolist()

    numbers = {tuple(voxel): at for at, voxel in enumerate(found.coords.tolist())}
    assert list_pairs(found.transposed()) == {
        (tuple(coords[j].tolist()), offset, numbers[o]) for o, offset, j in expected
    }

    MX, MY, MZ = (each.tolist() for each in found.groups(8))
    outputs = found.coords.tolist()
    assert sorted(expected) == sorted(
        (tuple(outputs[x]), found.offsets[z], y)
        for xs, ys, z in zip(MX, MY, MZ, strict=True)
        for x, y in zip(xs, ys, strict=True)
        if x >= 0
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_an_empty_cloud(convert, stride):
    found = neighbour_map(convert(np.zeros((0, 3), int)), 3, stride)
    In, W = convert(np.ones((0, 64), "f2")), convert(np.ones((27, 64, 64), "f2"))
    f = insum.compile(CONVOLUTION, padding=-1, unique=["Row"])
    assert f(Out=(0, 64), In=In, W=W, Row=found.rows, Nbr=found.neighbours).shape == (
        0,
        64,
    )
    assert [each.shape for each in found.groups(4)] == [(0, 4), (0, 4), (0,)]
    assert found.transposed().neighbours.shape == (27, 0)
    assert voxelise(convert(np.zeros((0, 3))), 0.1)[0].shape == (0, 3)


@pytest.mark.parametrize(("size", "batched"), [(0.25, False), ((0.5, 2), True)])
def test_points_become_voxels(convert, size, batched):
    points = rng.standard_normal((500, 3)).astype("f")
    points[:, 0] = rng.integers(3, size=500)
    points[:2, 1] = np.nan, -np.inf
    coords, Voxel = voxelise(convert(points), size, batched=batched)
    cells = np.floor(
        points[2:] / np.r_[[1] * batched, np.broadcast_to(size, 3 - batched)]
    )
    expected, places = np.unique(cells, axis=0, return_inverse=True)
    assert coords.tolist() == expected.tolist()
    assert Voxel.tolist() == [-1, -1, *places]
    with pytest.raises(insum.Error, match="size must be positive"):
        voxelise(convert(points), 0)
    for far in -1e30, 1e30:
        with pytest.raises(insum.Error, match="voxels from the origin"):
            voxelise(convert(np.array([[far, 0], [0, 0]])), 0.1)


def test_a_nan_beside_a_distant_cloud():
    points = np.array([[np.nan, 0, 0], [5e6, 5e6, 5e6]])
    assert voxelise(points, 0.5)[0].tolist() == [[10**7] * 3]


def test_a_layer_refuses_what_is_not_for_it():
    from insum.torch import SparseConv

    found = neighbour_map(torch.tensor([[0, 0], [0, 1]]), (3, 2))
    with pytest.raises(insum.Error, match="not for a kernel"):
        SparseConv(1, 1, (2, 3))(torch.ones(2, 1), found)
    with pytest.raises(insum.Error, match="2 input voxels"):
        SparseConv(1, 1, (3, 2))(torch.ones(5, 1), found)


def test_a_transposed_layer_matches_a_dense_one():
    from insum.torch import SparseConv

    coords = torch.nonzero(torch.rand(8, 8, 8) < 0.2)
    layer = SparseConv(4, 5, 3, 2, bias=False, dtype=torch.float64, dilation=3)
    found = layer.find_neighbours(coords)
    In = torch.randn(len(found.coords), 4, dtype=torch.float64)
    volume = In.new_zeros(8, 8, 8, 4).index_put((*(found.coords + 1).T,), In)
    kernel = layer.weight.permute(1, 2, 0).reshape(4, 5, 3, 3, 3)
    dense = torch.conv_transpose3d(volume.movedim(3, 0), kernel, stride=2, dilation=3)
    expected = dense.movedim(0, 3)[(*(coords + 5).T,)]
    torch.testing.assert_close(layer(In, found.transposed()), expected)


@pytest.mark.parametrize(
    ("coords", "options", "message"),
    [
        ([[1, 2], [0, 0], [1, 2]], {}, r"the voxel \[1, 2\] is given twice"),
        ([[1, 2], [1, 2]], {"dilation": 2}, r"the voxel \[1, 2\] is given twice"),
        ([[0.5, 1]], {}, "must hold integers"),
        ([1, 2], {}, "a row for each voxel"),
        ([[1]], {"batched": True}, "a column for each axis"),
        ([[1, 2]], {"kernel": 0}, "kernel must be a positive integer"),
        ([[1, 2]], {"kernel": 2.5}, "kernel must be a positive integer"),
        (
            [[1, 2]],
            {"stride": (1, 2, 3)},
            "stride must be a positive integer, or one for each axis",
        ),
        ([[1, 2]], {"stride": 2, "submanifold": True}, "has stride 1"),
        ([[0, 0], [2**40, 2**40]], {"stride": 2}, "too many to number"),
    ],
)
def test_refusals(coords, options, message):
    with pytest.raises(insum.Error, match=message):
        neighbour_map(coords, **options)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("statement", "groups", "channels"),
    [
        (CONVOLUTION, 1, (32,)),
        ("Out[Row[i],c] = In[Nbr[z,i],c] * W[z,c]", 32, (32,)),
        ("Out[Row[i],g,m] = In[Nbr[z,i],g,c] * W[z,g,c,m]", 2, (2, 16)),
    ],
    ids=["full", "depthwise", "grouped"],
)
def test_convolutions_match_a_dense_one(target, statement, groups, channels, stride):
    occupied = rng.random((6, 6, 6)) < 0.4
    found = neighbour_map(np.argwhere(occupied), 3, stride)
    width = 32 // groups
    In = rng.integers(-2, 3, (occupied.sum(), 32)).astype("f2")
    W = rng.integers(-2, 3, (27, groups, width, width)).astype("f2")
    f = insum.compile(statement, padding=-1, unique=["Row"], target=target)
    Out = f(
        Out=(len(found.coords), *channels),
        In=In.reshape(-1, *channels),
        W=W.squeeze(),
        Row=found.rows,
        Nbr=found.neighbours,
    )
    volume = np.zeros((32, 7, 7, 7))
    volume[:, :6, :6, :6][:, occupied] = In.T
    kernel = W.transpose(1, 3, 2, 0).reshape(32, width, 3, 3, 3).astype(float)
    dense = torch.conv3d(
        *map(torch.tensor, (volume, kernel)), None, stride, 1, 1, groups
    )
    np.testing.assert_array_equal(
        Out.reshape(-1, 32), dense.permute(1, 2, 3, 0).numpy()[tuple(found.coords.T)]
    )


def test_transposed_coordinates_are_refused():
    with pytest.raises(insum.Error, match="a row for each voxel"):
        neighbour_map(np.arange(300).reshape(3, 100))
