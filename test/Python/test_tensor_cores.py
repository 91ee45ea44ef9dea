"""Which statements run on tensor cores, and that their results are exact there."""

import os
import re

import ml_dtypes
import numpy as np
import pytest
import statements
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st
from test_differential import run

import insum

CASES = int(os.environ.get("INSUM_CASES", "320")) // 8
SEED = int(os.environ.get("INSUM_SEED", "0"))
SPMM = "C[i,n] = A[i,k] * B[k,n]"
CONVOLUTION = "Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]"
E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
rng = np.random.default_rng(0)


@pytest.fixture(params=["sm_90a", "sm_80"])
def options(request, gpu_target):
    return {"target": gpu_target, "arch": request.param}


def draw(*shape, dtype=np.float16):
    return rng.integers(-3, 4, shape).astype(dtype)


def get_instruction(f, **operands):
    return re.findall(r"tensor cores: (.*)", f.explain(**operands))[-1]


def check(f, **operands):
    expected = f.reference(**operands)[0]
    np.testing.assert_array_equal(f(**operands).astype(np.float64), expected)


def holds_in_registers(ptx):
    return bool(re.search(r"wgmma.mma_async\S* \{[^}]*\}, \{", ptx))


def make_blocks(shape, block, density):
    """A sparse tensor whose first block row is empty, and the same as a dense one."""
    counts = -(-np.array(shape) // block)
    kept = rng.random(counts) < density
    kept[0] = False
    mask = np.kron(kept, np.ones(block, bool))[: shape[0], : shape[1]]
    dense = draw(*shape) * mask
    return insum.sparse((np.nonzero(mask), dense[mask], shape)), dense, mask


@pytest.mark.parametrize(
    ("left", "right", "precision", "on_warpgroups", "on_warps"),
    [
        (np.float16, np.float16, "exact", "f16", "f16"),
        (BF16, BF16, "exact", "bf16", "bf16"),
        (np.float32, np.float32, "fast", "TF32", "TF32"),
        (np.float16, BF16, "fast", "TF32", "TF32"),
        (np.float64, np.float32, "exact", None, "f64"),
        (np.int8, np.int8, "exact", "i8", "i8"),
        (np.int8, BF16, "exact", "bf16", "bf16"),
        (E4M3, E5M2, "exact", "f16", "f16"),
        (E4M3, E4M3, "fast", "f8E4M3FN", "f16"),
        (E5M2, E5M2, "fast", "f8E5M2", "f16"),
        (E4M3, E5M2, "fast", "f16", "f16"),
    ],
)
@pytest.mark.parametrize("right_axes", ["k,n", "n,k"])
def test_types(options, left, right, precision, on_warpgroups, on_warps, right_axes):
    f = insum.compile(
        f"C[i,n] = A[i,k] * B[{right_axes}]", precision=precision, **options
    )
    operands = {"A": draw(72, 80, dtype=left), "B": draw(80, 80, dtype=right)}
    wide = options["arch"] == "sm_90a" and on_warpgroups
    expected = f"wgmma in {on_warpgroups}," if wide else f"mma.sync in {on_warps},"
    assert get_instruction(f, **operands).startswith(expected)
    check(f, **operands)


@pytest.mark.parametrize(
    ("statement", "dtype", "reason"),
    [
        (SPMM, np.float32, "more than 16 bits, so unless it is split"),
        (SPMM, np.int32, "no integers but i8"),
        ("C[i,n] = A[i,k] * A[k,k] * B[k,n]", np.float16, "a third factor"),
        ("C[i,n] max= A[i,k] * B[k,n]", np.float16, "not a sum of products"),
        ("C[i] = A[i,k] * B[i,k]", np.float16, "an M, an N and a K"),
    ],
)
def test_explain_says_why_not(statement, dtype, reason):
    f = insum.compile(statement, target="sim")
    found = get_instruction(f, A=draw(32, 32, dtype=dtype), B=draw(32, 32, dtype=dtype))
    assert found.startswith("none, as ")
    assert reason in found


def test_sums_of_i8_wrap_round(options):
    A = np.full((16, 140_000), 127, np.int8)
    f = insum.compile("C[i,n] = A[i,k] * A[n,k]", deterministic=True, **options)
    assert (f(A=A) == 127 * 127 * 140_000 - 2**32).all()


def test_f32_is_never_narrowed_unasked(options):
    A = np.full((64, 64), 1 + 2**-20, np.float32)
    C = insum.compile(SPMM, **options)(A=A, B=np.eye(64, dtype=np.float32))
    np.testing.assert_array_equal(C, A)


def test_the_tolerance_allows_for_tf32_only_when_asked(options):
    A, B = rng.normal(size=(2, 64, 64)).astype(np.float32)
    f = insum.compile(SPMM, precision="fast", **options)
    expected, tolerances = f.reference(A=A, B=B)
    errors = abs(f(A=A, B=B) - expected)
    assert (errors <= tolerances).all()
    assert (errors > insum.compile(SPMM, **options).reference(A=A, B=B)[1]).any()


@pytest.mark.parametrize(
    "block", [(8, 8), (16, 64), (32, 32), (64, 16), (128, 128), (24, 40)], ids=str
)
@pytest.mark.parametrize("statement", [SPMM, "C[n,i] = B[n,k] * A[k,i]"])
def test_blocks_with_ragged_edges(options, block, statement):
    A, _, _ = make_blocks((264, 264), block, 0.4)
    f = insum.compile(statement, formats={"A": "block:{}x{}".format(*block)}, **options)
    B = draw(*((264, 72) if statement == SPMM else (72, 264)))
    assert "none" not in get_instruction(f, A=A, B=B)
    check(f, A=A, B=B)


@pytest.mark.parametrize(("density", "shares"), [(0.5, True), (0.03, False)])
def test_block_rows_share_a_panel_when_dense_enough(gpu_target, density, shares):
    A, _, _ = make_blocks((512, 512), (32, 32), density)
    f = insum.compile(
        SPMM, formats={"A": "block:32x32"}, target=gpu_target, arch="sm_90a"
    )
    B = draw(512, 256)
    assert ("panel:4" in f.explain(A=A, B=B)) == shares
    assert f.emit("ptx", A=A, B=B).count("cp.async.bulk.tensor") == 2
    check(f, A=A, B=B)


def test_an_infinity_reaches_only_the_blocks_of_a_panel_that_use_it(target):
    A, dense, mask = make_blocks((128, 96), (32, 32), 0.5)
    B = draw(96, 64)
    B[40, 3] = np.inf
    f = insum.compile(SPMM, formats={"A": "block:32x32,panel:4"}, target=target)
    with np.errstate(invalid="ignore"):
        terms = dense.astype(float)[..., None] * B
    np.testing.assert_array_equal(f(A=A, B=B), terms.sum(1, where=mask[..., None]))


@pytest.mark.parametrize(
    ("block", "panel", "depth", "warps"),
    [(32, 4, 32, 4), (16, 32, 16, 2)],
    ids=["a warpgroup with no part", "more parts than have a bit"],
)
def test_wide_panels(gpu_target, block, panel, depth, warps):
    A, _, _ = make_blocks((512, 512), (block, block), 0.3)
    schedule = (
        f"#insum.schedule<family = tiles, run = [1, 0, 64, {block * panel}, 0], "
        f"tile = [1, 1, 64, {block * panel}, {depth}], layout = <lanes = [1, 1, 4, {warps}, 1]>, "
        f"threads = {128 * warps}, stages = 4, producers = 32>"
    )
    formats = {"A": f"block:{block}x{block},panel:{panel}"}
    check(
        insum.compile(SPMM, formats=formats, schedule=schedule, target=gpu_target),
        A=A,
        B=draw(512, 64),
    )


@pytest.mark.parametrize(
    ("statement", "block", "dtype", "stages"),
    [
        (SPMM, 32, np.float16, 8),
        (SPMM, 16, BF16, 3),
        ("C[n,i] = B[n,k] * A[i,k]", 32, BF16, 2),
        ("C[i,n] = A[k,i] * B[k,n]", 32, np.float16, 4),
        ("C[n,i] = B[n,k] * A[k,i]", 16, np.float16, 8),
    ],
)
def test_a_panel_shares_the_dense_matrix_in_registers(
    gpu_target, statement, block, dtype, stages
):
    """Each thread block of the simulator takes several tiles, some ragged."""
    A, _, _ = make_blocks((400, 400), (block, block), 0.5)
    A = A.with_values(A.values.astype(dtype))
    mode = int("A[k,i]" in statement)
    tile, run = ([128, block], [128, 0]) if mode == 0 else ([block, 128], [0, 128])
    f = insum.compile(
        statement,
        target=gpu_target,
        out_dtype="f32",
        formats={"A": f"block:{block}x{block},mode:{mode},run:1,panel:{128 // block}"},
        schedule=f"#insum.schedule<family = tiles, run = {[1, 0, 256, *run]}, "
        f"tile = {[1, 1, 256, *tile]}, layout = <lanes = [1, 1, 8, 1, 1]>, "
        f"threads = 256, stages = {stages}, producers = 128, persistent = true>",
    )
    B = draw(*((264, 400) if "B[n,k]" in statement else (400, 264)), dtype=dtype)
    assert holds_in_registers(f.emit("ptx", A=A, B=B))
    check(f, A=A, B=B)


@pytest.mark.parametrize(("block", "holds"), [(16, True), (32, True), (64, False)])
def test_registers_are_chosen_for_panels_of_four_blocks_or_more(block, holds):
    A, _, _ = make_blocks((1024, 1024), (block, block), 0.5)
    formats = {"A": f"block:{block}x{block}"}
    f = insum.compile(SPMM, target="cuda", arch="sm_90a", formats=formats)
    assert holds_in_registers(f.emit("ptx", A=A, B=draw(1024, 8192))) == holds


def test_an_empty_sum_beside_an_index_tensor(options):
    f = insum.compile("C[m,n] = A[m,k,I[]] * B[k,n,q]", **options)
    operands = {"I": np.array(1), "A": draw(16, 16, 3), "B": draw(16, 33, 0)}
    assert "mma" in get_instruction(f, **operands)
    np.testing.assert_array_equal(f(**operands), np.zeros((16, 33)))


def test_a_box_of_an_empty_tensor(gpu_target):
    # The gather along c keeps the step from being skipped.
    f = insum.compile("Y[i,m] = X[i,J[c]] * W[E[z],c,m]", padding=-1, target=gpu_target)
    assert not f(
        X=draw(64, 32), J=np.arange(32), W=draw(0, 32, 64), E=np.array([-1])
    ).any()


def make_cloud(voxels=150, offsets=5):
    return {
        "Out": (voxels, 64),
        "Row": rng.permutation(voxels),
        "In": draw(voxels, 32),
        "Nbr": rng.integers(-1, voxels, (offsets, voxels), np.int32),
        "W": draw(offsets, 32, 64),
    }


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_an_infinite_weight_reaches_only_the_rows_with_that_neighbour(
    options, precision
):
    operands = make_cloud()
    operands["Nbr"][1, ::2] = -1
    operands["W"][1, 7, 9] = np.inf
    f = insum.compile(
        CONVOLUTION, padding=-1, unique=["Row"], precision=precision, **options
    )
    assert "none" not in get_instruction(f, **operands)
    assert np.isfinite(f(**operands)[operands["Row"][::2]]).all()
    check(f, **operands)


def test_an_infinite_outer_factor_times_no_term_is_zero(options):
    Nbr = np.where(np.arange(64) < 32, -1, 0)[None]
    f = insum.compile(
        "Out[i,m] = g[i] * In[Nbr[z,i],c] * W[z,c,m]", padding=-1, **options
    )
    In, W, g = (
        np.ones((1, 16), BF16),
        np.ones((1, 16, 16), BF16),
        np.full(64, np.inf, BF16),
    )
    Out = f(g=g, In=In, Nbr=Nbr, W=W).astype(float)
    assert not Out[:32].any()
    assert np.isposinf(Out[32:]).all()


def test_warpgroups_skip_the_offsets_that_a_tile_lacks():
    operands, counts = make_cloud(64, 4), []
    f = insum.compile(CONVOLUTION, padding=-1, unique=["Row"], target="sim")
    for _ in range(2):
        counts.append(int(re.search(r"mmas: (\d+)", f.explain(**operands))[1]))
        operands["Nbr"][1:] = -1
    assert counts[0] == 4 * counts[1] > 0


def test_more_steps_than_the_table_of_indices_holds(gpu_target):
    f = insum.compile(CONVOLUTION, padding=-1, target=gpu_target, out_dtype="f32")
    check(f, **make_cloud(70, 150))


@pytest.mark.parametrize("step", [0, 140])
def test_a_bad_index_is_reported_in_a_step_with_no_term(options, step):
    operands = make_cloud(70, 150)
    operands["Nbr"][step] = -1
    operands["Nbr"][step, 69] = -2
    f = insum.compile(CONVOLUTION, padding=-1, **options)
    with pytest.raises(insum.Error, match=rf"Nbr\[{step}, ?69\]"):
        f(**operands)


def test_a_long_sum_of_gathered_rows_takes_wide_tiles(gpu_target):
    text = "C[i,n] = A[I[k],i] * B[k,n]"
    f = insum.compile(text, target=gpu_target, arch="sm_90a")
    large = {"A": draw(90, 2048), "I": np.zeros(4096, int), "B": draw(4096, 4096)}
    (schedule,) = re.findall(r"#insum.schedule<family = tiles.*", f.explain(**large))
    assert "tile = [128, 256, 64]" in schedule
    f = insum.compile(text, target=gpu_target, arch="sm_90a", schedule=schedule)
    check(f, A=draw(90, 136), I=rng.integers(0, 90, 200), B=draw(200, 264))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_86"])
@pytest.mark.parametrize("rows", ["i", "I[i]"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_outputs_in_several_layouts_fit_shared_memory(arch, rows, dtype):
    f = insum.compile(
        f"Y[i,n] = A[{rows},k] * B[k,n]; U[n,i] = 2 * Y[i,n]; V[i,n] = exp(Y[i,n])",
        outputs=["Y", "U", "V"],
        target="cuda",
        arch=arch,
    )
    A, B = np.zeros((2048, 1024), np.float16), np.zeros((1024, 4096), np.float16)
    operands = {"A": A, "B": B, "V": np.zeros((2048, 4096), dtype)}
    operands |= {"I": np.zeros(2048, int)} if "I" in rows else {}
    assert "mma" in f.emit("ptx", **operands)


def test_a_rounded_matrix_keeps_the_rows_of_its_source():
    """Its product can then copy them whole, and reuse the ring for its result."""
    f = insum.compile(
        "W[E[g],d,f] += G[g,r] * X[T[g,r],d] * Y[T[g,r],f]",
        arch="sm_90a",
        target="cuda",
        precision="fast",
    )
    X, T = draw(900, 1024, dtype=BF16), rng.integers(0, 900, (64, 128))
    operands = {"W": draw(4, 1024, 1024, dtype=BF16), "E": rng.integers(0, 4, 64)}
    operands |= {"G": draw(64, 128, dtype=BF16), "T": T, "X": X, "Y": X}
    assert "T1[g,r,d] = " in f.explain(**operands)
    assert ".minnctapersm 2" in f.emit("ptx", **operands)


def test_experts_without_tokens(options):
    Token = rng.integers(-1, 50, (4, 64))
    Token[1] = -1
    f = insum.compile(
        "Y[Token[g,r],f] += 2 * Gate[g,r] * X[Token[g,r],d] * W[Expert[g],d,f]",
        padding=-1,
        **options,
    )
    operands = {
        "Y": (50, 48),
        "X": draw(50, 32),
        "W": draw(5, 32, 48),
        "Gate": draw(4, 64),
    }
    operands |= {"Token": Token, "Expert": np.array([0, 0, 3, -1])}
    assert "none" not in get_instruction(f, **operands)
    check(f, **operands)


def make_schedule(tile, lanes, stages, producers, more=""):
    return (
        f"#insum.schedule<family = tiles, run = {[*tile[:2], 0]}, tile = {tile}, "
        f"layout = <lanes = {[*lanes, 1]}>, threads = {32 * lanes[0] * lanes[1]}, "
        f"stages = {stages}, producers = {producers}{more}>"
    )


@pytest.mark.parametrize(
    ("arch", "dtype", "schedule", "message"),
    [
        (
            "sm_90a",
            "f2",
            ([128, 256, 64], [8, 1], 5, 32),
            r"needs \d+ bytes of shared memory",
        ),
        ("sm_80", "f2", ([64, 64, 32], [4, 1], 3, 32), "sm_80 has no warpgroups"),
        ("sm_90a", "f8", ([64, 64, 16], [4, 1], 3, 32), "warpgroups have no f64"),
        ("sm_90a", "f2", ([64, 64, 32], [2, 2], 3, 32), "four or more warps"),
    ],
)
def test_a_schedule_that_cannot_be_met(arch, dtype, schedule, message):
    f = insum.compile(SPMM, target="sim", arch=arch, schedule=make_schedule(*schedule))
    with pytest.raises(insum.Error, match=message):
        f(A=draw(64, 64, dtype=dtype), B=draw(64, 64, dtype=dtype))


def test_a_long_step_of_fp8_is_refused():
    schedule = make_schedule([64, 64, 256], [4, 1], 2, 32)
    f = insum.compile(
        SPMM, target="sim", arch="sm_90a", precision="fast", schedule=schedule
    )
    with pytest.raises(insum.Error, match="at most 128 terms in a step of fp8"):
        f(A=draw(64, 256, dtype=E4M3), B=draw(256, 64, dtype=E4M3))


@pytest.mark.parametrize(
    "schedule",
    [
        ([128, 256, 64], [8, 1], 2, 32),
        ([256, 16, 128], [4, 1], 3, 64),
        ([64, 128, 16], [4, 2], 5, 128),
        ([32, 256, 32], [2, 8], 3, 128),
        ([64, 16, 64], [4, 1], 3, 32, ", persistent = true"),
        ([128, 64, 32], [8, 1], 4, 128, ", persistent = true"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "statement",
    [
        SPMM,
        "C[i,n] = A[k,i] * B[n,k]",
        "C[i,n] = A[I[i],k] * B[k,n]",
        "C[i,n] = A[I[k],i] * B[n,k]",
    ],
)
def test_shapes_of_warpgroups(gpu_target, schedule, statement):
    f = insum.compile(statement, target=gpu_target, schedule=make_schedule(*schedule))
    operands = {"A": draw(136, 136), "B": draw(136, 136), "I": rng.permutation(136)}
    check(f, **{name: operands[name] for name in f.tensors[1:]})


@st.composite
def products(draw):
    """Matrix products of any types, with gathers, scatters, blocks and extra factors."""
    sizes = [64, 16, 8, 24, 33, 72, 130, 0]
    extents = statements.draw_extents(draw, "mnk", sizes, 300_000)
    extents |= statements.draw_extents(draw, "bz", [2, 1, 3, 0])
    builder = statements.Builder(draw, extents)
    left, right, output, precision = draw(
        st.sampled_from(
            [
                (np.float16, np.float16, np.float16, "exact"),
                (BF16, BF16, np.float32, "exact"),
                (np.float32, np.float32, np.float32, "fast"),
                (np.float64, np.float32, np.float64, "exact"),
                (np.int8, np.int8, np.int32, "exact"),
                (E4M3, np.float16, np.float32, "exact"),
                (E4M3, E4M3, np.float32, "fast"),
            ]
        )
    )
    others = [name for name in "bz" if draw(st.booleans())]

    def access(name, own, shared, dtype):
        shared = [builder.index(each) for each in shared if draw(st.booleans())]
        axes = [*map(builder.index, own)]
        if draw(st.booleans()):
            axes[0] = builder.lookup(
                [*shared, axes[0]], draw(st.sampled_from([5, 150]))
            )
        else:
            axes += shared
        return builder.add(name, draw(st.permutations(axes)), dtype)

    options = {"precision": precision}
    # The entries have duplicates, which blocks of 8-bit values refuse.
    if np.dtype(left).itemsize > 1 and draw(st.sampled_from([False, True])):
        axes = draw(st.permutations([*map(builder.index, "mk")]))
        factors = [builder.add("A", axes, left, modes=2, density=0.05)]
        block = draw(st.sampled_from(["32x32", "16x64", "8x8", "64x16"]))
        panel = draw(st.sampled_from(["", ",panel:2", ",panel:4", ",panel:3,group:2"]))
        options["formats"] = {"A": f"block:{block}{panel}"}
    else:
        factors = [access("L", draw(st.permutations("mk")), others, left)]
    factors.append(access("R", draw(st.permutations("nk")), others, right))
    for extra in draw(
        st.lists(st.sampled_from(["m", "n", "mn", "k", "2"]), max_size=2)
    ):
        name = f"F{len(factors)}"
        factors.append("2" if extra == "2" else access(name, extra, [], left))
    result = access("Out", draw(st.permutations("mn")), others[:1], output)
    case = builder.finish(result, draw(st.permutations(factors)), options)
    assume(case.text.split()[1] in ("=", "+="))
    case.infinities &= np.dtype(left).itemsize > 1
    return case


@pytest.mark.parametrize("shard", range(2))
def test_products_match_the_reference(options, shard):
    @seed(2 * SEED + shard)
    @settings(
        max_examples=CASES // 2,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(products())
    def check_case(case):
        run(case, **options)

    check_case()
