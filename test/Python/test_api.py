"""Statements, their two spellings, their options and their refusals."""

import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

SPMM = "C[AM[p],n] += AV[p] * B[AK[p],n]"
PRODUCT = [[15, 18], [0, 0], [9, 14]]


def make_operands():
    return {
        "AM": np.array([2, 0, 2]),
        "AK": np.array([0, 2, 1]),
        "AV": np.array([3, 3, 2], np.float32),
        "B": np.array([[1, 2], [3, 4], [5, 6]], np.float32),
    }


def make_integers(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(np.float32)


def test_a_given_output_is_updated_and_returned(target):
    C = np.ones((3, 2), np.float32)
    assert insum.compile(SPMM, target=target)(C=C, **make_operands()) is C
    assert_array_equal(C - 1, PRODUCT)


def test_a_shape_allocates_the_output(target):
    C = insum.compile(SPMM, target=target)(C=(np.int64(3), 2), **make_operands())
    assert type(C) is np.ndarray
    assert C.dtype == np.float32
    assert_array_equal(C, PRODUCT)


@pytest.mark.parametrize("output", [{}, {"y": None}])
def test_an_omitted_output_is_inferred(output):
    A, x = make_integers(3, 4), make_integers(4).astype(np.float64)
    y = insum.einsum("y[i] = A[i,k] * x[k]", A=A, x=x, **output)
    assert y.dtype == np.float64
    assert_array_equal(y, A @ x)


@pytest.mark.parametrize(
    "number", [2, 2.0, np.float64(2), np.float32(2), np.int8(2), np.array(2.0)]
)
def test_a_number_scales_without_widening(number):
    y = insum.einsum("y[i] = a * x[i]", a=number, x=np.array([1, 3], np.float32))
    assert y.dtype == np.float32
    assert_array_equal(y, [2, 6])


def test_numbers_alone_give_a_numpy_array():
    result = insum.einsum("y[] = a * b", a=1.5, b=4)
    assert (result.shape, result.dtype, result.item()) == ((), np.float64, 6)


def test_a_tensor_may_have_the_name_of_a_parameter():
    text = "stage[i] = self[i] * statement[i] * target[i]"
    tensors = dict.fromkeys(["self", "statement", "target"], np.array([2.0]))
    assert insum.einsum(text, **tensors) == 8
    assert insum.compile(text).reference(**tensors).values == 8


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,kn->in", [(3, 4), (4, 2)]),
        (" i k , k n ", [(3, 4), (4, 2)]),
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("i,i->", [(5,), (5,)]),
        (",i->i", [(), (3,)]),
        ("...ik,...kn->...in", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i...", [(3, 1), (3, 1)]),
        ("i...k->k...", [(2, 3, 4)]),
        ("...i->i", [(3,)]),
        ("i->...i", [(3,)]),
    ],
)
def test_numpy_spelling_agrees_with_numpy(subscripts, shapes):
    operands = [make_integers(*shape) for shape in shapes]
    expected = np.einsum(subscripts, *operands)
    assert_array_equal(insum.einsum(subscripts, *operands), expected, strict=True)


def test_numpy_spelling_overwrites_out():
    A, B, out = make_integers(3, 4), make_integers(4, 2), np.full((3, 2), np.nan, "f4")
    assert insum.einsum("ik,kn->in", A, B, out=out) is out
    assert_array_equal(out, A @ B)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ik,kn->in", [(3, 4), (5, 2)], "index k .*operand0.*operand1"),
        ("ik,kn->in", [(3, 4)], "for 2 operands, but the call has 1"),
        ("i->i", [], "for 1 operands, but the call has 0"),
        ("ik->i", [(3,)], "operand0 has rank 1"),
        ("...ik", [(3,)], "operand0 has rank 1"),
        ("...,...", [(2,), (3,)], "ellipsis0 .*operand0.*operand1"),
        ("i->j", [(3,)], "has j, but no input does"),
        ("i->ii", [(3,)], "has i more than once"),
        ("...i->i", [(2, 3)], r"needs the \.\.\."),
        ("i1->i", [(3,)], r"i1->i\n   \^"),
        ("i->i,j", [(3,)], r"\n      \^"),
        ("...i...", [(3,)], r"\n      \^"),
        ("i..->i", [(3,)], r"\n   \^"),
    ],
)
def test_numpy_spelling_is_refused_in_its_own_terms(subscripts, shapes, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(subscripts, *(np.ones(shape) for shape in shapes))


def test_the_spellings_do_not_mix():
    x = np.ones(2)
    with pytest.raises(insum.Error, match="by name"):
        insum.einsum("y[i] = x[i]", x)
    with pytest.raises(insum.Error, match="by name"):
        insum.compile("y[i] = x[i]")(x)
    with pytest.raises(insum.Error, match="x cannot be given by name"):
        insum.einsum("i->i", x=x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"B": "text"}, "B must be an array.* not str"),
        ({"B": None}, "B must be an array.* not NoneType"),
        ({"AV": [3.0, 3.0, 2.0]}, "AV must be an array.* not list"),
        ({"AV": 1j}, "the output C is f32, but the factor AV is c128"),
        ({"AV": 10**400}, "AV is too large"),
        ({"AV": np.ones(3, np.complex64)}, "the factor AV is c64"),
        ({"AV": np.ones(3, np.longdouble)}, "AV has the type float128"),
        ({"AV": np.ones(3, object)}, "AV has the type object"),
        ({"AV": np.zeros(3, "V2")}, "AV has the type"),
        ({"AK": np.full(3, 2**63, np.uint64)}, "AK has an integer of 2.63 or more"),
        (
            {"AK": np.zeros(3, bool)},
            "AK is used as a subscript, so it must be i32 or i64, not bool",
        ),
        ({"AK": np.zeros(3)}, "AK .*subscript"),
        ({"AV": np.ones(2, np.float32)}, "AM.*AV|AV.*AM"),
        ({"B": np.ones(3, np.float32)}, "B has rank 1"),
        ({"B": np.ones((1,) * 17)}, "B has 17 axes"),
        ({"AK": np.array([0, 3, 1])}, r"AK\[1\]"),
        ({"AM": np.array([0, 1, -1])}, r"AM\[2\]"),
        ({"D": np.ones(1)}, "D is not in the statement"),
        ({"target": "cpu"}, "options go to insum.compile"),
        ({"C": [3, 2]}, "output C must be an array or a tuple"),
        ({"C": 0.0}, "output C must be an array or a tuple"),
        ({"C": (3.0, 2)}, "shape of C"),
        ({"C": (2**64, 2)}, "shape of C"),
        ({"C": (-3, 2)}, "C.*negative"),
        ({"C": (3,)}, "C has rank 1"),
        ({"C": (2**58, 2)}, "C"),
        ({"C": None}, "output C or its shape must be given"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(changes, message):
    C = np.ones((3, 2), np.float32)
    with pytest.raises(insum.Error, match=message):
        insum.einsum(SPMM, **{"C": C, **make_operands(), **changes})
    assert_array_equal(C, 1)
    assert_array_equal(insum.einsum(SPMM, C=C, **make_operands()) - 1, PRODUCT)


def test_missing_tensors_are_named():
    f = insum.compile("y[i] = A[i,k] * x[k]")
    with pytest.raises(insum.Error, match="A is missing and x is missing"):
        f()
    with pytest.raises(insum.Error, match="x is missing and X is not in the statement"):
        f(A=np.ones((2, 2)), X=np.ones(2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("C[i] += A[i] % B[i]", r"\^"),
        ("", "."),
        ("y[i] = x[i]\0 * z[i]", "null character"),
        ("y[i] = x[\ud800]", "not valid Unicode"),
        (None, "must be a str"),
        (["y[i] = x[i]"], "must be a str"),
    ],
)
@pytest.mark.parametrize("function", [insum.compile, insum.einsum, insum.Insum])
def test_bad_text_is_refused(function, text, message):
    with pytest.raises(insum.Error, match=message):
        function(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "tpu"),
        ({"arch": "sm_1"}, "sm_1"),
        ({"formats": {"A": "zigzag"}}, "zigzag"),
        ({"formats": {"Z": "coo"}}, "Z"),
        ({"formats": "coo"}, "formats must map"),
        ({"precision": "rough"}, "rough"),
        ({"deterministic": "false"}, "deterministic must be True or False"),
        ({"padding": 0}, "padding"),
        ({"out_dtype": np.int8}, "out_dtype must be"),
        ({"out_dtype": "f8"}, "out_dtype must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(insum.Error, match=message):
        insum.compile("y[i] = A[i,k] * x[k]", **options)


@pytest.mark.parametrize("dtype", ["f16", "float16", np.float16, np.dtype("float16")])
def test_out_dtype_has_several_spellings(dtype):
    y = insum.compile("y[i] = x[i]", out_dtype=dtype)(x=np.array([1.5, 2.0]))
    assert_array_equal(y, np.array([1.5, 2.0], np.float16), strict=True)


def test_padding_skips_terms(target):
    f = insum.compile("y[I[p]] += v[p]", target=target, padding=-1)
    y = f(y=(2,), I=np.array([1, -1, 1]), v=np.array([2, np.inf, 3]))
    assert_array_equal(y, [0, 5])


def test_inspection_leaves_the_output_alone():
    f = insum.compile(SPMM)
    tensors = {"C": np.ones((3, 2), np.float32), **make_operands()}
    values, tolerances = f.reference(**tensors)
    assert_array_equal(values - 1, PRODUCT)
    assert tolerances.shape == (3, 2)
    assert tolerances.max() < 1e-3
    assert 0 < f.time(**tensors) < 1
    assert all(": " in line for line in f.explain(**tensors).splitlines())
    assert "insum." in f.emit("insum", **tensors)
    assert_array_equal(tensors["C"], 1)


def test_ptx_needs_no_gpu():
    f = insum.compile(SPMM, arch="sm_90a")
    assert ".target sm_90a" in f.emit("ptx", C=(3, 2), **make_operands())
    with pytest.raises(insum.Error, match="cubin"):
        f.emit("cubin", C=(3, 2), **make_operands())


def test_only_the_first_call_compiles():
    f = insum.compile("y[i] = 0.8125 * x[i]")
    assert f.costs == insum.Costs(0, 0, 0)
    f(x=np.ones(3))
    first = f.costs
    f(x=np.ones(3))
    assert first.compile_seconds > 0
    assert f.costs == first


def test_a_statement_describes_itself_and_pickles():
    f = pickle.loads(pickle.dumps(insum.compile(SPMM, padding=-1, deterministic=False)))
    assert repr(f) == f"Statement('{SPMM}', deterministic=false, padding=-1)"
    assert f.tensors == ("C", "AM", "AV", "B", "AK")
    assert_array_equal(f(C=(3, 2), **make_operands()), PRODUCT)


def test_an_error_crosses_processes():
    error = pickle.loads(pickle.dumps(insum.Error("B is missing")))
    assert (type(error), str(error)) == (insum.Error, "B is missing")


def test_einsum_keeps_few_statements():
    for number in range(1000):
        with pytest.raises(insum.Error, match="x is missing"):
            insum.einsum(f"y[i] = {number} * x[i]")
    assert sum(type(each) is insum.Statement for each in gc.get_objects()) < 600


def test_everything_public_has_a_docstring():
    public = [getattr(insum, name) for name in insum.__all__]
    for kind in (insum.SparseTensor, insum.Statement):
        public += [value for name, value in vars(kind).items() if name[0] != "_"]
    assert [each for each in public if not each.__doc__] == []


@pytest.mark.parametrize(
    ("typo", "message"),
    [
        ("persistent", "line 2, column 11, expected '='"),
        (
            "persistent = True",
            "line 2, column 14, expected true or false; .*'persistent'",
        ),
        ("persistent = 1", "line 2, column 14, expected true or false; .*'persistent'"),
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
