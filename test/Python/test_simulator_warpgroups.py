"""Mbarriers and wgmma, in the simulator and on a GPU, and the faults that they allow.

The layouts are worked out here from the PTX ISA.
"""

import numpy as np
import pytest
from kernels import run, words

import insum

rng = np.random.default_rng(0)
# The barrier is the last eight bytes of shared memory.
BARRIER = """
    %base = memref.extract_aligned_pointer_as_index %shared : !shared -> index
    %first = arith.index_cast %base : index to i32
    %end = arith.addi %first, %i8184 : i32
    %barrier = llvm.inttoptr %end : i32 to !llvm.ptr<3>
    %leads = arith.cmpi eq, %thread, %c0 : index
    scf.if %leads {
      nvvm.mbarrier.init %barrier, %i32 : !llvm.ptr<3>, i32
    }
    gpu.barrier"""
ARRIVE = "%state = nvvm.mbarrier.arrive %barrier : !llvm.ptr<3> -> i64"
WAIT = "nvvm.mbarrier.try_wait.parity %barrier, %i0, %i1000 : !llvm.ptr<3>, i32, i32"
STORE = """
    %v = memref.load %source[%thread] : !source
    memref.store %v, %shared[%thread] : !shared"""
COPY = """
    %copy = nvgpu.device_async_copy %source[%thread], %shared[%thread], 1 : !source to !shared
    nvvm.cp.async.mbarrier.arrive %barrier {noinc = true} : !llvm.ptr<3>"""


def hand_over(target, produce, wait=WAIT):
    """The second warp reads what the first has put in shared memory."""
    source, out = rng.integers(1, 99, 32, np.int32), words(32)
    body = f"""{BARRIER}
        %produces = arith.cmpi slt, %thread, %c32 : index
        scf.if %produces {{
          {produce}
        }} else {{
          {wait}
          %other = arith.subi %thread, %c32 : index
          %r = memref.load %shared[%other] : !shared
          memref.store %r, %out[%other] : !out
        }}"""
    run(target, body, threads=64, shared="2048xi32", source=source, out=out)
    np.testing.assert_array_equal(out, source)


@pytest.mark.parametrize("produce", [f"{STORE}\n{ARRIVE}", COPY], ids=["store", "copy"])
def test_an_mbarrier_orders_memory(gpu_target, produce):
    hand_over(gpu_target, produce)


@pytest.mark.parametrize(
    ("produce", "wait", "message"),
    [
        (f"{ARRIVE}\n{STORE}", WAIT, "races with the write"),
        (STORE, WAIT, "deadlock: nothing can complete this phase"),
        (COPY, WAIT.replace("%i0", "%i1"), "has not landed|nothing wrote"),
        (STORE, WAIT.replace("%barrier", "%stray"), "has not been initialised"),
    ],
)
def test_mbarrier_faults(produce, wait, message):
    stray = "%stray = llvm.inttoptr %first : i32 to !llvm.ptr<3>\n"
    with pytest.raises(insum.Error, match=message):
        hand_over("sim", produce, stray + wait)


def swizzle(matrix, row_bytes):
    """The words of slabs that have `row_bytes` of each row, one after another."""
    rows = np.zeros((len(matrix), max(row_bytes // 2, matrix.shape[1])), np.float16)
    rows[:, : matrix.shape[1]] = matrix
    chunks = np.concatenate(np.hsplit(rows, rows.shape[1] * 2 // row_bytes)).reshape(
        -1, 8
    )
    numbers = np.arange(len(chunks))
    return chunks[numbers ^ numbers // 8 % (row_bytes // 16)].view(np.int32).ravel()


FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"
SUMS = f"!llvm.struct<({', '.join(['f32'] * 8)})>"


def multiply(target, row_bytes, transposed, fence=FENCE, meanwhile=""):
    """One m64n16k16 product, whose A is contiguous along m if `transposed`."""
    a, b = rng.integers(-4, 5, (64, 16)), rng.integers(-4, 5, (16, 16))
    source = words(2048)
    left, right = swizzle(a.T if transposed else a, row_bytes), swizzle(b.T, 32)
    source[: len(left)], source[1024 : 1024 + len(right)] = left, right

    def describe(name, start, width):
        mode = {128: 1, 64: 2, 32: -1}[width] << 62
        fields = mode % 2**64 + (width // 2 << 32) + (width << 16) + start // 16
        return f"""
            %{name}_fields = arith.constant {fields - (fields >> 63 << 64)} : i64
            %{name} = arith.addi %{name}_fields, %chunk : i64"""

    body = f"""
        scf.for %word = %thread to %c2048 step %c128 {{
          %v = memref.load %source[%word] : !source
          memref.store %v, %shared[%word] : !shared
        }}
        {fence}
        gpu.barrier
        %base = memref.extract_aligned_pointer_as_index %shared : !shared -> index
        %low = arith.remui %base, %c262144 : index
        %sixteenths = arith.divui %low, %c16 : index
        %chunk = arith.index_cast %sixteenths : index to i64
        {describe("a", 0, row_bytes)} {describe("b", 4096, 32)}
        %zeros = llvm.mlir.zero : {SUMS}
        nvvm.wgmma.fence.aligned
        %sums = nvvm.wgmma.mma_async %a, %b, %zeros, #nvvm.shape<m = 64, n = 16, k = 16>,
            D [<f32>, <one>], A [<f16>, <one>, <{"col" if transposed else "row"}>],
            B [<f16>, <one>, <col>] : {SUMS} -> {SUMS}
        nvvm.wgmma.commit.group.sync.aligned
        {meanwhile}
        nvvm.wgmma.wait.group.sync.aligned 0"""
    for n in range(8):
        body += f"""
            %sum{n} = llvm.extractvalue %sums[{n}] : {SUMS}
            memref.store %sum{n}, %out[%thread, %c{n}] : !out"""
    out = np.zeros((128, 8), np.float32)
    run(target, body, threads=128, shared="2048xi32", source=source, out=out)
    # Warp, half and row; then eight columns, a lane's place and its pair.
    held = (a @ b).reshape(4, 2, 8, 2, 4, 2).transpose(0, 2, 4, 3, 1, 5)
    np.testing.assert_array_equal(out, held.reshape(128, 8))


@pytest.mark.parametrize(
    ("row_bytes", "transposed"),
    [(32, False), (64, False), (32, True), (64, True), (128, True)],
)
def test_wgmma(gpu_target, row_bytes, transposed):
    multiply(gpu_target, row_bytes, transposed)


def test_wgmma_needs_a_proxy_fence():
    with pytest.raises(insum.Error, match="has no proxy fence"):
        multiply("sim", 32, False, fence="")


def test_wgmma_reads_until_it_is_waited_for():
    overwrite = "gpu.barrier \n memref.store %i0, %shared[%thread] : !shared"
    with pytest.raises(insum.Error, match=r"races with the|has no proxy fence"):
        multiply("sim", 32, False, meanwhile=overwrite)
