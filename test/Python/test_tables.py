"""Small tensors that a GPU gathers from, or adds to, in shared memory."""

import numpy as np
import pytest

import insum

rng = np.random.default_rng(0)


def with_tables(tables, run="[64]", lanes="[32]"):
    return (
        f"#insum.schedule<family = lanes, run = {run}, tile = {run}, layout = "
        f"<lanes = {lanes}, vector = 0>, threads = 128, tables = {tables}>"
    )


def explain(text, **tensors):
    return insum.compile(text, arch="sm_90a").explain(**tensors)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
@pytest.mark.parametrize("bins", [1, 7, 1000])
def test_a_histogram_adds_to_what_its_output_held(gpu_target, bins, order, dtype):
    I, w = order(rng.integers(bins, size=5001)), rng.integers(-9, 9, 5001).astype(dtype)
    c = rng.integers(9, size=bins).astype(dtype)
    expected = c + np.bincount(I, w, bins)
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_tables([0, 0, 1024]))
    np.testing.assert_array_equal(f(c=c, I=I, w=w), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_are_gathered_from_a_table_and_added_to_another(gpu_target, dtype, order):
    I, J = rng.integers(-1, 11, 900), rng.integers(40, size=900)
    T = rng.integers(-3, 4, (40, 6)).astype(dtype, order=order)
    expected = np.zeros((11, 6))
    np.add.at(expected, I[I >= 0], T[J[I >= 0]])
    f = insum.compile(
        "C[I[p],d] += T[J[p],d]",
        target=gpu_target,
        padding=-1,
        schedule=with_tables([0, 0, 256, 128], "[8, 8]", "[8, 2]"),
    )
    np.testing.assert_array_equal(f(C=(11, 6), I=I, J=J, T=T), expected)


def test_an_untouched_cell_keeps_its_sign(gpu_target):
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_tables([0, 0, 4]))
    c = f(c=np.array([-0.0, 0.0]), I=np.ones(9, int), w=np.ones(9))
    assert np.signbit(c[0]) and c[1] == 9


def test_a_bad_index_into_a_table_is_reported(gpu_target):
    f = insum.compile("y[p] = T[I[p]]", target=gpu_target, schedule=with_tables([0, 8, 0]))
    with pytest.raises(insum.Error, match=r"I\[2\]"):
        f(T=np.ones(5), I=np.array([0, 4, 5]))


def test_a_table_that_is_too_large_for_its_schedule_is_refused(gpu_target):
    f = insum.compile("y[p] = T[I[p]]", target=gpu_target, schedule=with_tables([0, 8, 0]))
    with pytest.raises(insum.Error, match="table 'T' in shared memory.* 8, found 9"):
        f(T=np.ones(9), I=np.array([0, 4, 5]))


def test_only_small_tensors_with_many_terms_become_tables():
    def has_tables(terms, bins):
        I, w = np.zeros(terms, np.int32), np.ones(terms, np.float32)
        return "tables = " in explain("c[I[p]] += w[p]", c=(bins,), I=I, w=w)

    assert has_tables(1 << 23, 300)
    assert not has_tables(1 << 23, 300_000)
    assert not has_tables(1 << 12, 300)


def test_a_table_that_grows_between_calls_is_chosen_again(gpu_target):
    f = insum.compile("y[p] = T[I[p]]", target=gpu_target)
    for size in 3000, 4097, 20_000:
        T, I = rng.random(size, np.float32), rng.integers(size, size=1 << 20)
        np.testing.assert_array_equal(f(T=T, I=I), T[I])
