"""Row partitions over gloo, on this machine's loopback interface."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import insum

torch = pytest.importorskip("torch")
from insum.distributed import RowPartition, count_exchanged_rows  # noqa: E402


def make_matrix(shape):
    rng = np.random.default_rng(0)
    coords = (rng.random((2, 300)) ** 3 * np.array(shape)[:, None]).astype(int)
    return insum.sparse((coords, rng.standard_normal(300), shape))


def multiply_and_differentiate(device="cpu"):
    for shape in (40, 40), (25, 60), (1, 2):
        matrix = make_matrix(shape).to(torch.device(device))
        torch.manual_seed(0)
        v = matrix.values.requires_grad_()
        x = torch.randn(shape[1], 3).to(v).detach().requires_grad_()
        part = RowPartition(matrix)
        own_v, own_x = (
            each.detach().requires_grad_()
            for each in (v[part.entries], x[part.columns])
        )

        def differentiate(A, v, x):
            y = A.with_values(v) @ x
            dv, dx = torch.autograd.grad(y.sin().sum(), [v, x], create_graph=True)
            return y, dv, dx, *torch.autograd.grad(dx.square().sum(), x)

        y, dv, dx, ddx = differentiate(matrix, v, x)
        expected = y[part.rows], dv[part.entries], dx[part.columns], ddx[part.columns]
        torch.testing.assert_close(differentiate(part, own_v, own_x), expected)
        longest = matrix.coords[0].bincount().max()
        assert len(part.entries) <= 300 / torch.distributed.get_world_size() + longest

        trained = matrix.with_values(v)
        kept = RowPartition(trained)
        for _ in range(2):
            v.data.mul_(3)
            y = kept @ own_x
            torch.testing.assert_close(y, (trained @ x)[part.rows])
            (own_dv,) = torch.autograd.grad(y.sum(), v)
            expected = x.sum(1)[matrix.coords[1]]
            torch.testing.assert_close(own_dv[part.entries], expected[part.entries])


def over_nccl():
    multiply_and_differentiate("cuda")


def outlive_a_peer():
    part = RowPartition(make_matrix((40, 40)))
    x = torch.ones(40, dtype=torch.float64)[part.columns]
    part @ x
    torch.distributed.barrier()
    if torch.distributed.get_rank() == 1:
        os._exit(0)
    with pytest.raises(
        insum.Error, match="the exchange with the other processes failed"
    ):
        part @ x


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("job", ["multiply_and_differentiate", "outlive_a_peer"])
def test_processes(job, size, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, __file__, job, str(tmp_path / "store"), str(size)]
    processes = [
        subprocess.Popen([*command, str(rank)], env=environment) for rank in range(size)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * size
    finally:
        for process in processes:
            process.kill()


@pytest.mark.gpu
def test_one_rank_over_nccl(tmp_path):
    command = [sys.executable, __file__, "over_nccl", str(tmp_path / "store"), "1", "0"]
    subprocess.run(command, env=os.environ | {"NCCL_SOCKET_IFNAME": "lo"}, check=True)


def test_a_band_exchanges_one_row_each_way_at_each_cut():
    band = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(100, 100))
    assert [count_exchanged_rows(band, parts) for parts in (1, 2, 5)] == [0, 2, 8]


def test_a_partition_needs_a_process_group():
    with pytest.raises(insum.Error, match="init_process_group"):
        RowPartition(make_matrix((4, 4)))


if __name__ == "__main__":
    job, store, size, rank = sys.argv[1:]
    backend = "nccl" if job == "over_nccl" else "gloo"
    torch.distributed.init_process_group(
        backend, f"file://{store}", world_size=int(size), rank=int(rank)
    )
    globals()[job]()
    # The group cannot be shut down in order once a member has died.
    os._exit(0)
