"""The search for a schedule."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_formats import from_mask
from test_tensor_cores import SPMM, check, draw

import insum

rng = np.random.default_rng(0)


def get_summary(f, **operands):
    return re.search("tuning: (.*)", f.explain(**operands))[1]


@pytest.mark.parametrize(
    ("statement", "format"),
    [
        (SPMM, "auto"),
        (SPMM, "block:32x32"),
        ("C[i,n] max= A[i,k] * B[k,n]", "auto"),
        ("C[i] = A[i,k] * B[k,0]", "auto"),
        ("C[i,k] = A[i,k] * B[i,n] * B[k,n]", "auto"),
    ],
)
def test_every_candidate_is_right(target, statement, format):
    A, B = from_mask(rng.random((64, 64)) < 0.2), draw(64, 64)
    f = insum.compile(statement, target=target, formats={"A": format}, tune=2)
    expected = f.reference(A=A, B=B)[0]
    C = f(A=A, B=B)
    assert_array_equal(C.to_dense() if hasattr(C, "coords") else C, expected)
    assert re.match(r"the best of \d+ is", get_summary(f, A=A, B=B))
    assert "wrong" not in get_summary(f, A=A, B=B)


def test_blocks_under_an_extreme(target):
    dense = np.kron(rng.random((8, 8)) < 0.4, rng.integers(1, 4, (4, 4)))
    A = insum.sparse(sp.bsr_array(dense.astype(np.float32), blocksize=(4, 4)))
    f = insum.compile(SPMM.replace("=", "max="), target=target, tune=1)
    operands = {"A": A, "B": draw(32, 16, dtype=np.float32)}
    check(f, **operands)
    assert "wrong" not in get_summary(f, **operands)


def test_a_search_writes_to_no_operand(target):
    f = insum.compile("C[I[p],n] += B[p,n]", target=target, tune=0.5)
    C = np.ones((9, 40), np.float32)[:, ::2]
    check(f, C=C, I=rng.integers(9, size=50), B=draw(50, 20))


def test_a_bad_index_is_still_reported(target):
    f = insum.compile("C[p] = B[I[p]]", target=target, tune=0.5)
    with pytest.raises(insum.Error, match=r"I\[1\]"):
        f(I=np.array([0, 7]), B=np.ones(3))


SEARCH = """
import numpy as np, insum
f = insum.compile("C[i] = B[i,k]", tune=0.5)
B = np.ones((300, 50), np.float32)
print(f.explain(B=B).split("tuning: ")[1].splitlines()[0])
assert (f(B=B) == 50).all()
print(f.costs.compilations)
"""


def test_the_disk_cache_keeps_the_winner(tmp_path):
    environment = os.environ | {"INSUM_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SEARCH], env=environment, text=True
        ).splitlines()
        for _ in range(2)
    )
    assert first[0] == "none yet; the first call searches"
    assert second[0].startswith("the best of")
    assert second[1] == "0"


def test_a_deterministic_statement_is_not_tuned():
    f = insum.compile("C[i] = B[i,k]", tune=True, deterministic=True)
    check(f, B=draw(9, 9))
    assert "deterministic" in get_summary(f, B=draw(9, 9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": -1}, "from 0 to 86400 seconds, found '-1'"),
        ({"tune": "soon"}, "found 'soon'"),
        ({"tune": True, "schedule": "#insum.schedule<>"}, "cannot go with one"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(insum.Error, match=message):
        insum.compile(SPMM, **options)
