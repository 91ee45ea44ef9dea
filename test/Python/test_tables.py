"""A GPU adds up a scatter into few cells in shared memory."""

import numpy as np
import pytest

import insum

rng = np.random.default_rng(0)


def with_table(cells, run="[64]", lanes="[32]"):
    return (
        f"#insum.schedule<family = lanes, run = {run}, tile = {run}, layout = "
        f"<lanes = {lanes}, vector = 0>, threads = 128, table = {cells}>"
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
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_table(1024))
    np.testing.assert_array_equal(f(c=c, I=I, w=w), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_are_added_to_a_table(gpu_target, dtype, order):
    I, J = rng.integers(-1, 11, 900), rng.integers(40, size=900)
    T = rng.integers(-3, 4, (40, 6)).astype(dtype, order=order)
    expected = np.zeros((11, 6))
    np.add.at(expected, I[I >= 0], T[J[I >= 0]])
    f = insum.compile(
        "C[I[p],d] += T[J[p],d]",
        target=gpu_target,
        padding=-1,
        schedule=with_table(66, "[8, 8]", "[8, 2]"),
    )
    np.testing.assert_array_equal(f(C=(11, 6), I=I, J=J, T=T), expected)


def test_an_untouched_cell_keeps_its_sign(gpu_target):
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_table(4))
    c = f(c=np.array([-0.0, 0.0]), I=np.ones(9, int), w=np.ones(9))
    assert np.signbit(c[0])
    assert c[1] == 9


def test_a_table_that_is_too_large_for_its_schedule_is_refused(gpu_target):
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_table(8))
    with pytest.raises(insum.Error, match=r"table of sums .* 8, found 9"):
        f(c=(9,), w=np.ones(3), I=np.array([0, 4, 5]))


def test_a_bad_index_into_a_table_is_reported(gpu_target):
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target, schedule=with_table(8))
    with pytest.raises(insum.Error, match=r"I\[2\]"):
        f(c=(5,), w=np.ones(3), I=np.array([0, 4, 5]))


def test_an_output_that_outgrows_its_table_is_chosen_for_again(gpu_target):
    f = insum.compile("c[I[p]] += w[p]", target=gpu_target)
    for bins in 64, 65, 20_000:
        tensors = {
            "c": (bins,),
            "I": rng.integers(bins, size=1 << 19),
            "w": np.ones(1 << 19, np.int32),
        }
        assert ("table = " in f.explain(**tensors)) == (bins < 100)
        np.testing.assert_array_equal(
            f(**tensors), np.bincount(tensors["I"], minlength=bins)
        )


def test_only_a_small_output_with_many_terms_gets_a_table():
    def has_table(terms, bins):
        I, w = np.zeros(terms, np.int32), np.ones(terms, np.float32)
        return "table = " in explain("c[I[p]] += w[p]", c=(bins,), I=I, w=w)

    assert has_table(1 << 23, 300)
    assert not has_table(1 << 23, 300_000)
    assert not has_table(1 << 12, 300)
