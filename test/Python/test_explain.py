"""The summary that opens explain."""

import numpy as np
import scipy.sparse

import insum

A = scipy.sparse.eye_array(200_000, dtype=np.float32) * 2
X = np.ones((200_000, 64), np.float32)


def summarize(text, tensors, **options):
    statement = insum.compile(text, target="cuda", arch="sm_90a", **options)
    summary = {}
    for line in statement.explain(**tensors).partition("\ntarget:")[0].splitlines():
        name, _, value = line.partition(": ")
        summary[name] = summary.get(name, "") + value
    return summary


def test_a_fused_layer():
    summary = summarize(
        "H[i,n] = A[i,k] * X[k,n]; Y[i,n] = relu(H[i,n])", {"A": A, "X": X}
    )
    assert list(summary) == ["launches", "fused", "stored", "time", "faster"]
    assert summary["launches"] == "1 kernel in each call"
    assert summary["fused"] == "2 steps into 1, which leaves no temporary in memory"
    assert summary["stored"].startswith("A as scattered entries: ")
    expected, floor = (float(x) for x in summary["time"].split() if x[0].isdigit())
    assert expected >= floor > 2 * X.nbytes / 3.35e6


def test_a_temporary_is_named():
    summary = summarize(
        "H[i,n] = A[i,k] * X[k,n]; Y[i,n] = A[i,k] * H[k,n]", {"A": A, "X": X}
    )
    assert summary["fused"] == "nothing; the steps hand on H through memory"


def test_advice_follows_the_operands():
    product = "Y[i,n] = A[i,k] * X[k,n]"
    assert "f32 in place" in summarize(product, {"A": A, "X": np.float64(X)})["faster"]
    odd = np.ones((200_000, 63), np.float32)
    assert "multiple of 4" in summarize(product, {"A": A, "X": odd})["faster"]
    small = {"A": scipy.sparse.eye_array(4), "X": X[:4]}
    assert "launch" in summarize(product, small)["faster"]
    square = np.ones((2048, 2048), np.float32)
    assert "precision=fast" in summarize(product, {"A": square, "X": square})["faster"]
    ends = np.random.default_rng(0).integers(200_000, size=2_000_000)
    edges = {"Y": X.shape, "T": ends, "S": ends, "X": X}
    assert "sparse tensor" in summarize("Y[T[e],n] += X[S[e],n]", edges)["faster"]


def test_only_the_rows_that_are_gathered_count():
    summary = summarize("Y[e,n] = X[S[e],n]", {"S": np.arange(10), "X": X})
    assert summary["time"].endswith("takes 0.1 us")
