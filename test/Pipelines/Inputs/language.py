"""Takes the statements of docs/language.md through the tools."""

import ctypes
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import scipy.sparse

import insum

MANUAL = Path(__file__).resolve().parents[3] / "docs/language.md"
# These reach the rewrites that the manual's statements do not.
FURTHER = [
    "C[i,m] = A[i,k] * X[k,c] * W[c,m]",
    "C[i,j] = A[i,j] + 2 * B[j,i]",
    "C[i,j] = A[i,j] * B[i,j]",
    "C[i,j] = M[i,j] * (A[i,j] - m)",
    "C[j,r,i] = A[i,j] * x[r]",
    "C[i,j,r] = T[i,j,k] * U[k,r]",
    "y[i] = A[i,k] * x[k] + A[k,i] * x[k]",
    "y[i] = d[i] * (A[i,k] * x[k])",
    "y[2*i+r] += X[i,r] * w[r]",
    "y[i] = A[i,k] * z[k] - z[i]",
    "C[i,j] = Z[i,k] * Z[k,j]",
]
N = 6
rng = np.random.default_rng(0)


def require(text, *command):
    result = subprocess.run(command, input=text, text=True, capture_output=True)
    assert result.returncode == 0, (command, text, result.stderr)
    return result.stdout


def list_statements():
    found = re.findall(r"`(\w[^` ]* \w*[+-]?= [^`\n]+)`", MANUAL.read_text())
    for text in dict.fromkeys(found + FURTHER):
        try:
            yield text, insum.compile(text).tensors
        except insum.Error:
            assert text == "s = 2 * (x[i] - m)", text


def make_operands(text, names):
    """Sparse tensors come unsorted and with duplicates, and Z and z are complex."""
    tensors = {}
    for name in names:
        use = re.search(rf"\b{name}\b(?:\[((?:[^][]|\[[^]]*\])*)\])?", text)[1] or ""
        axes = re.sub(r"\[[^]]*\]", "", use).split(",") if use else []
        shape = tuple(3 * N if re.search(r"[+*]", axis) else N for axis in axes)
        unit = 1 + 2j if name in "Zz" else 1.0
        if name == names[0]:
            inputs = re.findall(r"\[(.*?)\]", text.split("= ")[1])
            plain = re.findall(r"\w+", re.sub(r"[^,]*[+*][^,]*", "", ",".join(inputs)))
            if "[" in use or not set(axes) <= set(plain):
                tensors[name] = rng.random(shape)
        elif re.search(rf"[[,]{name}\[", text):
            tensors[name] = rng.integers(N, size=shape)
        elif name in "ABMTZ" and len(shape) > 1 and (name == "A" or "AV" not in names):
            coords = rng.integers(N, size=(len(shape), 20))
            tensors[name] = scipy.sparse.coo_array(
                (unit * rng.random(20), coords), shape
            )
        else:
            tensors[name] = np.asarray(unit * rng.random(shape))
    return tensors


def narrow(tensor):
    return tensor.astype({"f": "f4", "c": "c8", "i": "i8"}[tensor.dtype.kind])


def replay():
    count = 0
    # Only sums in f32 get a test of their length.
    for (text, names), single in product(list_statements(), (False, True)):
        tensors = make_operands(text, names)
        if single:
            tensors = {name: narrow(each) for name, each in tensors.items()}
        gpu = insum.compile(text, arch="sm_90a")
        module = gpu.emit("insum", **tensors)
        assert module.count("func.func") == 1, text
        nvvm = require(module, "insum-opt", "--insum-to-nvvm=arch=sm_90a")
        ptx = require(nvvm, "insum-translate", "--nvvm-to-ptx")
        # The inliner folds some arithmetic that a call leaves to LLVM.
        entries = r"\.entry (\w+)|^\.maxntid .*|\b(?:ld|st|red|atom)\.global\S*"
        kernels = [
            sorted(match[0] for match in re.finditer(entries, code, re.MULTILINE))
            for code in (ptx, gpu.emit("ptx", **tensors))
        ]
        assert kernels[0] == kernels[1], text
        require(module, "insum-opt", "--insum-export=arch=sm_90a")
        module = insum.compile(text).emit("insum", **tensors)
        assert "insumLaunchOnCpu" in require(module, "insum-opt", "--insum-to-cpu")
        count += 1
    assert count > 2 * (len(FURTHER) + 15)


class Array(ctypes.Structure):
    """InsumArray."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("device", ctypes.c_int32),
    )


DTYPES = {"float32": 2, "float64": 3, "int32": 4, "int64": 5, "complex128": 10}


def wrap(array):
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    wrapped = Array(
        array.ctypes.data, shape, None, array.ndim, DTYPES[array.dtype.name], -1
    )
    wrapped.owner = array
    return ctypes.pointer(wrapped)


def unwrap(array):
    dtype = np.dtype(next(name for name, code in DTYPES.items() if code == array.dtype))
    shape = array.shape[: array.rank]
    memory = ctypes.string_at(array.data, int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


def describe(tensor):
    element = {"f": "f64", "i": "i64", "c": "complex<f64>"}[tensor.dtype.kind]
    dense = f"tensor<{'?x' * tensor.ndim}{element}>"
    return f"!insum.group_coo<{dense}>" if scipy.sparse.issparse(tensor) else dense


class Exported:
    """A module as a shared library."""

    count = 0

    def __init__(self, module):
        Exported.count += 1
        stem = f"./{Exported.count}"
        exported = require(module, "insum-opt", "--insum-export")
        self.header = require(exported, "insum-translate", "--export-header")
        require(exported, "insum-translate", "--export-object", "-o", f"{stem}.o")
        require(
            "",
            sys.argv[2],
            "-shared",
            f"{stem}.o",
            *sys.argv[3:],
            "-lm",
            "-o",
            f"{stem}.so",
        )
        self.library = ctypes.CDLL(f"{stem}.so")
        self.library.insumGetLastError.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if getattr(self.library, name)(*arguments) != 0:
            raise insum.Error(self.library.insumGetLastError().decode())

    def pass_tensor(self, position, tensor):
        if not scipy.sparse.issparse(tensor):
            is_complex = tensor.dtype.kind == "c"
            return wrap(tensor[..., None].view(float) if is_complex else tensor)
        plan = ctypes.c_void_p()
        self.call(
            "insumPlanCreate",
            re.search(rf'_format{position} "(.*)"', self.header)[1].encode(),
            wrap(np.stack(tensor.coords)),
            (ctypes.c_int64 * tensor.ndim)(*tensor.shape),
            wrap(tensor.data),
            -1,
            ctypes.byref(plan),
        )
        return plan

    def __call__(self, output, inputs):
        """Leaves the result in `output`, even a sparse one."""
        result = ctypes.c_void_p()
        if "InsumPlan **" not in self.header:
            passed = [self.pass_tensor(*each) for each in enumerate([output, *inputs])]
            return self.call("insum_einsum", *passed, None)
        passed = [self.pass_tensor(*each) for each in enumerate(inputs)]
        self.call("insum_einsum", *passed, ctypes.byref(result), None)
        coords, values = Array(), Array()
        self.call("insumPlanGetEntries", result, *map(ctypes.byref, (coords, values)))
        output[...] = 0
        return np.add.at(output, tuple(unwrap(coords)), unwrap(values))


def export():
    for text, names in list_statements():
        tensors = make_operands(text, names)
        f = insum.compile(text)
        expected = f.reference(**tensors).values
        types = [f"{name}: {describe(each)}" for name, each in tensors.items()]
        general = require(
            "\n".join([text, *types]), "insum-translate", "--import-einsum"
        )
        for module in general, f.emit("insum", **tensors):
            output = tensors.get(names[0], np.full_like(expected, np.nan)).copy()
            function = Exported(module)
            function(output, [tensors[name] for name in names[1:]])
            assert all(f'"{name}"' in function.header for name in names[1:]), text
            np.testing.assert_allclose(output, expected, atol=1e-12, err_msg=text)

    # Code for some operands refuses others that it would get wrong.
    def refuses(text, made_for, given, message):
        names = insum.compile(text).tensors[1:]
        function = Exported(insum.compile(text).emit("insum", **made_for))
        try:
            function(np.zeros((N, N)), [(made_for | given)[name] for name in names])
        except insum.Error as error:
            return message in str(error)
        return False

    eye = scipy.sparse.eye_array(N, format="coo")
    messy = make_operands("s = A[i,j]", ["s", "A"])["A"]
    square, sampled = "C[i,j] = A[i,k] * A[k,j]", "C[i,j] = A[i,j] * x[j]"
    assert refuses(square, {"A": eye}, {"A": messy}, "'A' that is sorted")
    wide = scipy.sparse.eye_array(N, N + 1, format="coo")
    assert refuses(square, {"A": eye}, {"A": wide}, "of 'A' to have length")
    ones = {"A": eye, "x": np.ones(N)}
    assert refuses(sampled, ones, {"x": np.ones(2)}, "axis 1 of 'A' to have length 2")


def outgrow():
    """Code that was emitted for short sums does not lose long ones."""

    def run(text, made_for, shape, *inputs):
        output = np.zeros(shape, np.float32)
        function = Exported(insum.compile(text).emit("insum", **made_for))
        function(output, inputs)
        return output.flat[0]

    def ones(*shape):
        return np.ones(shape, np.float32)

    count = 1 << 21
    tenths = ones(count) / 10
    zeros, steps = np.zeros(count, np.int32), np.arange(count, dtype=np.int32)
    row = scipy.sparse.coo_array((tenths, (zeros, steps)), (4, count))
    small = scipy.sparse.csr_array(rng.random((8, 8), np.float32).round(0))
    small.data *= rng.random(small.nnz, np.float32)
    scatter = {"y": ones(4), "I": zeros[:8], "v": ones(8)}
    affine = {"b": ones(8), "A": small, "x": ones(8)}
    sums = [
        run("y[I[p]] += v[p]", scatter, 4, zeros, tenths),
        run("y[i] = b[i] + A[i,k] * x[k]", affine, 4, 0 * ones(4), row, ones(count)),
        run("s = v[p] * v[p]", {"v": ones(8)}, (), np.sqrt(tenths)),
    ]
    np.testing.assert_allclose(sums, count / 10, rtol=1e-3)
    column = scipy.sparse.coo_array((ones(count), (steps, zeros)), (count, 4))
    with np.testing.assert_raises_regex(insum.Error, "'A' that has rows short enough"):
        made_for = {"A": small, "B": small.copy()}
        run("C[i,j] = A[i,k] * B[k,j]", made_for, (4, 4), row, column)


{"outgrow": outgrow, "replay": replay, "export": export}[sys.argv[1]]()
