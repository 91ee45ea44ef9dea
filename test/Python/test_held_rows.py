"""A GPU reads each row of a norm or a softmax once, however long it is."""

import pytest

import insum

torch = pytest.importorskip("torch")
functional = torch.nn.functional

PROGRAMS = {
    "y[t,d] = x[t,d] * g[d] * rsqrt(mean[c](x[t,c] * x[t,c]) + 1e-6)": lambda x, g: (
        functional.rms_norm(x, g.shape, g, 1e-6)
    ),
    "y[t,d] = softmax[d](x[t,d] * g[d])": lambda x, g: (x * g).softmax(-1),
    "y[t,d] = x[t,d] * g[d] - logsumexp[c](x[t,c] * g[c])": lambda x, g: (
        x * g
    ).log_softmax(-1),
    "m[t] = mean[c](x[t,c]);"
    "y[t,d] = (x[t,d] - m[t]) * g[d] * rsqrt(mean[c]((x[t,c] - m[t]) ** 2) + 1e-5)": (
        lambda x, g: functional.layer_norm(x, g.shape, g)
    ),
}
SOFTMAX = "y[t,d] = softmax[d](x[t,d])"


def count_kernels(text, **tensors):
    return insum.compile(text, arch="sm_90a").explain(**tensors).count("kernel:")


@pytest.mark.parametrize("width", [40, 513, 1280, 8192])
@pytest.mark.parametrize("text", PROGRAMS)
def test_it_is_one_kernel_with_pytorchs_result_and_gradients(gpu_target, text, width):
    torch.manual_seed(0)
    x, g = torch.randn(5, width) + 2, torch.randn(width)
    assert count_kernels(text, x=x, g=g) == 1
    leaves, seed = (x.requires_grad_(), g.requires_grad_()), torch.randn(5, width)
    found = insum.compile(text, target=gpu_target)(x=x, g=g)
    expected = PROGRAMS[text](x.double(), g.double()).float()
    torch.testing.assert_close(
        [found, *torch.autograd.grad(found, leaves, seed)],
        [expected, *torch.autograd.grad(expected, leaves, seed)],
        rtol=1e-4,
        atol=2e-5,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("width", [100, 3000])
def test_scores_that_are_huge_or_not_finite_mean_what_they_do_in_pytorch(
    gpu_target, width, dtype
):
    torch.manual_seed(0)
    x = torch.randn(6, width, dtype=dtype)
    x[0] -= 1e4
    x[1, -1], x[2, 7], x[3, 1:], x[4], x[5, 50] = (
        1e30,
        torch.nan,
        -torch.inf,
        -torch.inf,
        torch.inf,
    )
    found = insum.compile(SOFTMAX, target=gpu_target)(x=x)
    torch.testing.assert_close(found, x.softmax(-1), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [4097, 8191, 8192])
@pytest.mark.parametrize("text", list(PROGRAMS)[1::2])
def test_a_long_row_fits_the_least_shared_memory(text, width, dtype):
    torch.manual_seed(0)
    x, g = torch.randn(2, width, dtype=dtype), torch.randn(width, dtype=dtype)
    found = insum.compile(text, target="sim", arch="sm_86")(x=x, g=g)
    torch.testing.assert_close(found, PROGRAMS[text](x, g))


@pytest.mark.parametrize("x", [torch.rand(3, 8193), torch.rand(1000, 3).T])
def test_a_row_that_is_too_long_or_strided_takes_two_passes(gpu_target, x):
    assert count_kernels(SOFTMAX, x=x) > 1
    found = insum.compile(SOFTMAX, target=gpu_target)(x=x)
    torch.testing.assert_close(found, x.softmax(-1))
