"""NumPy's odd arrays, and libraries that offer nothing but DLPack."""

import ctypes
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import insum

ADD = "C[i,n] += B[i,n]"
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def as_field(array):
    """Its strides are no multiple of the item size."""
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def as_unaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype)
    result[:] = array.ravel()
    return result.reshape(array.shape)


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "transposed": lambda array: np.array(array, order="F"),
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "stepped": lambda array: array.repeat(3, axis=1)[:, 1::3],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "field": as_field,
    "unaligned": as_unaligned,
    "subclass": lambda array: array.copy().view(Subclass),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_updated_in_place(layout, target):
    C, B = LAYOUTS[layout](MATRIX), LAYOUTS[layout](MATRIX * 10)
    assert insum.compile(ADD, target=target)(C=C, B=B) is C
    assert_array_equal(C, MATRIX * 11)


def test_an_input_may_be_broadcast():
    B = np.broadcast_to(MATRIX[0], (3, 4))
    assert_array_equal(insum.einsum(ADD, B=B), B)


def test_an_output_that_cannot_be_written_is_refused():
    C = MATRIX.copy()
    C.flags.writeable = False
    with pytest.raises(insum.Error, match="C cannot be written, as it is read-only"):
        insum.einsum(ADD, C=C, B=MATRIX)
    with pytest.raises(insum.Error, match="out cannot be written"):
        insum.einsum("ij->ij", MATRIX, out=C)
    with pytest.raises(insum.Error, match="it is a NumPy scalar"):
        insum.einsum("ij->", MATRIX, out=MATRIX[0, 0])
    assert_array_equal(C, MATRIX)


@pytest.mark.parametrize("writeable", [False, True])
def test_an_output_that_overlaps_itself_is_refused(writeable):
    cell = np.zeros(1, np.float32)
    C = as_strided(cell, (3, 4), (0, 0), writeable=writeable)
    with pytest.raises(insum.Error, match=r"C.* overlaps"):
        insum.einsum(ADD, C=C, B=MATRIX)
    assert cell == 0


def test_a_mask_is_not_ignored():
    masked = np.ma.masked_less(MATRIX, 2)
    with pytest.raises(insum.Error, match="B is a masked array"):
        insum.einsum(ADD, B=masked)
    with pytest.raises(insum.Error, match="C is a masked array"):
        insum.einsum(ADD, C=masked, B=MATRIX)


def test_bf16():
    B = MATRIX.astype(pytest.importorskip("ml_dtypes").bfloat16)
    C = insum.einsum(ADD, B=B)
    assert insum.einsum(ADD, C=C, B=B) is C
    assert C.dtype == B.dtype
    assert_array_equal(C.astype(np.float32), 2 * MATRIX)

    A = insum.sparse(([[1, 0], [0, 1]], B[0, 2:], (2, 2)))
    assert {A.dtype, A.values.dtype, A.arrays("coo")[-1].dtype} == {B.dtype}
    assert_array_equal(A.to_dense().astype(np.float32), [[0, 3], [2, 0]])


def test_operands_are_neither_copied_nor_kept():
    C, B = np.zeros((512, 1024), np.float32)[:, ::2], np.ones((512, 512), np.float32).T
    f, counts = insum.compile(ADD), (sys.getrefcount(C), sys.getrefcount(B))
    f(C=C, B=B)
    tracemalloc.start()
    f(C=C, B=B)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with pytest.raises(insum.Error, match="B has rank 1"):
        f(C=C, B=B[0])
    assert peak < B.nbytes / 100
    assert (sys.getrefcount(C), sys.getrefcount(B)) == counts


class Foreign:
    """An array of some other library. `edit` may change the tensor that it lends."""

    def __init__(self, array, edit=None):
        self.array, self.edit = array, edit

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.edit:
            self.edit(Managed.from_address(get_pointer(capsule, b"dltensor_versioned")))
        return capsule

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def setting(**fields):
    def edit(tensor):
        for name, value in fields.items():
            setattr(tensor, name, value)

    return edit


@pytest.mark.parametrize(
    "B",
    [
        Foreign(MATRIX),
        Legacy(MATRIX),
        Foreign(MATRIX, setting(strides=None)),
        Foreign(MATRIX, setting(data=MATRIX.ctypes.data - 24, byte_offset=24)),
        Foreign(MATRIX, setting(device_type=3)),
    ],
    ids=["versioned", "legacy", "null strides", "byte offset", "pinned"],
)
def test_dlpack_inputs(B):
    count = sys.getrefcount(MATRIX)
    C = insum.einsum(ADD, B=B)
    count -= sys.getrefcount(MATRIX)
    assert_array_equal(C, MATRIX, strict=True)
    assert count == 0


def test_a_dlpack_output_is_written_only_if_it_says_it_may_be():
    writable, frozen = MATRIX.copy(), MATRIX.copy()
    frozen.flags.writeable = False
    for C in (Foreign(frozen), Legacy(writable)):
        with pytest.raises(insum.Error, match="does not mark it as writable"):
            insum.einsum(ADD, C=C, B=MATRIX)
        assert_array_equal(C.array, MATRIX)
    C = Foreign(writable)
    assert insum.einsum(ADD, C=C, B=MATRIX) is C
    assert_array_equal(writable, 2 * MATRIX)


@pytest.mark.parametrize(
    ("B", "message"),
    [
        (Foreign(MATRIX, setting(device_type=10)), "B is neither on the CPU nor"),
        (Foreign(MATRIX, setting(major=2)), "B uses DLPack 2"),
        (Foreign(MATRIX.astype(np.uint8)), "B has the type uint8"),
        (Foreign(MATRIX.astype(">f4")), "cannot read the memory of B"),
    ],
)
def test_bad_dlpack_inputs_are_named(B, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(ADD, B=B)


@pytest.mark.parametrize("device_type", [2, 13], ids=["cuda", "managed"])
def test_mixed_devices_name_both_operands(device_type):
    B = Foreign(MATRIX, setting(device_type=device_type))
    with pytest.raises(insum.Error, match=r"\bC\b.*\bB\b|\bB\b.*\bC\b"):
        insum.einsum(ADD, C=MATRIX.copy(), B=B)
