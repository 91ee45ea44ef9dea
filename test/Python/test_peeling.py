"""Vectors that are wider than their rows' alignment."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_runs import make_rows
from test_tensor_cores import E4M3, SPMM, check, draw

import insum

LENGTHS = [0, 3, 40, 9, 17, 0, 1, 33, 8, 5]


def compile_product(target, lanes, width, rounds=1, combiner="=", format="run:8"):
    tile = lanes * width * rounds
    schedule = (
        f"#insum.schedule<family = lanes, run = [4, 0, {tile}], tile = [4, 1, {tile}], "
        f"layout = <lanes = [1, 1, {lanes}], vector = 2, width = {width}>, "
        "segment = 0, threads = 64, peeled = true>"
    )
    return insum.compile(
        SPMM.replace("=", combiner),
        target=target,
        formats={"A": f"coo,mode:0,{format}"},
        schedule=schedule,
    )


def displace(array, elements):
    """A copy that starts this many elements past an aligned address."""
    room = np.empty(array.size + 32, array.dtype)
    first = -room.ctypes.data % 16 // array.itemsize + elements
    copy = room[first : first + array.size].reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("columns", [1, 29, 31, 33, 121, 127, 129])
@pytest.mark.parametrize(
    ("dtype", "lanes", "width", "rounds"),
    [
        (np.float32, 32, 4, 1),
        (np.float32, 8, 4, 2),
        (np.float16, 16, 8, 1),
        (np.float16, 8, 4, 1),
        (E4M3, 8, 16, 1),
    ],
)
def test_rows_of_every_phase(gpu_target, columns, dtype, lanes, width, rounds):
    """One row uses all of B, whose two ends lie inside chunks."""
    A, B = make_rows(LENGTHS, 40, dtype), draw(40, columns, dtype=dtype)
    f = compile_product(gpu_target, lanes, width, rounds)
    for elements in (0, 1, 3):
        check(f, A=A, B=displace(B, elements))


@pytest.mark.parametrize("format", ["run:8", "run:4,split:8", "run:4,split:8,ordered"])
@pytest.mark.parametrize("combiner", ["=", "+=", "max="])
def test_the_cells_between_the_rows_of_a_view_are_kept(gpu_target, combiner, format):
    A, B = make_rows(LENGTHS, 40), draw(40, 61, dtype=np.float32)
    whole = draw(len(LENGTHS), 67, dtype=np.float32)
    f = compile_product(gpu_target, 16, 4, combiner=combiner, format=format)
    expected = whole.copy()
    expected[:, 2:63] = f.reference(C=whole[:, 2:63], A=A, B=B)[0]
    f(C=whole[:, 2:63], A=A, B=B)
    assert_array_equal(whole, expected)


@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 4), (np.float16, 8)])
def test_a_sum_along_a_row_leaves_out_its_neighbours(gpu_target, dtype, width):
    schedule = (
        f"#insum.schedule<family = lanes, run = [2, 0], tile = [2, {8 * width}], "
        f"layout = <lanes = [2, 8], vector = 1, width = {width}>, threads = 32, "
        "peeled = true>"
    )
    f = insum.compile("y[p] = X[I[p],k] * w[k]", target=gpu_target, schedule=schedule)
    X, w = draw(9, 75, dtype=dtype), draw(75, dtype=dtype)
    X[1::2] = np.nan
    rows = np.arange(0, 9, 2)
    assert_array_equal(f(X=X, I=rows, w=w), X[rows] @ w)


def test_peeling_asks_for_fewer_sectors():
    A, B = make_rows(LENGTHS, 40), draw(40, 121, dtype=np.float32)

    def count(width):
        f = compile_product("sim", 32, width, rounds=4 // width)
        found = re.findall(r"sectors (?:read|written): (\d+)", f.explain(A=A, B=B))
        return np.array(found, int)

    narrow, peeled = count(1), count(4)
    assert len(narrow) == 2
    assert (peeled < narrow).all()


def test_the_default_schedule_does_not_peel():
    A, B = make_rows(LENGTHS, 40), displace(draw(40, 128, dtype=np.float32), 0)
    C = displace(draw(len(LENGTHS), 128, dtype=np.float32), 1)
    ptx = insum.compile(SPMM, target="sim").emit("ptx", C=C, A=A, B=B)
    assert re.search(r"ld\.global\S*\.v", ptx)
    assert not re.search(r"st\.global\S*\.v", ptx)


@pytest.mark.parametrize(
    ("typo", "message"),
    [
        ("peeled", "line 2, column 7, expected '='"),
        ("peeled = True", "line 2, column 10, expected true or false; .*'peeled'"),
        ("peeled = 1", "line 2, column 10, expected true or false; .*'peeled'"),
    ],
)
def test_a_mistyped_flag_is_located(typo, message):
    schedule = (
        "#insum.schedule<family = lanes, run = [32], tile = [32], "
        f"layout = <lanes = [32]>, threads = 32,\n{typo}>"
    )
    f = insum.compile("y[i] = x[i]", target="sim", schedule=schedule)
    with pytest.raises(insum.Error, match=message):
        f(x=np.ones(3, np.float32))
