"""What torch-mlir emits gives PyTorch's own result."""

import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
fx = pytest.importorskip("torch_mlir.fx")
functional = torch.nn.functional

NODES, EDGES, WIDTH = 24, 150, 16


def spread(T, x):
    return T[:, None].expand(-1, x.shape[1])


PROGRAMS = {
    "layer": lambda x, S, T, w: (
        torch.zeros_like(x).index_add(0, T, x[S - 5] * w[:, None]) @ x.T
    ).relu(),
    "scatter_add": lambda x, S, T, w: torch.zeros_like(x).scatter_add(
        0, spread(T, x), x.index_select(0, S)
    ),
    "scatter_reduce": lambda x, S, T, w: x.scatter_reduce(
        0, spread(T, x), x[S] * 2, "sum"
    ),
    "index_put": lambda x, S, T, w: x.index_put((T,), x[S].sigmoid(), accumulate=True),
    "edge": lambda x, S, T, w: functional.gelu((x[S] - x[T - NODES]).square().sum(1)),
    "embedding": lambda x, S, T, w: functional.embedding(S.view(-1, 5), x).mean(1),
    "gather": lambda x, S, T, w: x.gather(0, S[:32].view(2, WIDTH)).exp() @ x.T,
    "softmax": lambda x, S, T, w: x[S].softmax(1).T @ x[T],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_pytorchs_meaning_holds(name, target, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, S, T, w):
            return PROGRAMS[name](x, S, T, w)

    S, T = (torch.randint(NODES, (EDGES,)) for _ in range(2))
    operands = torch.randn(NODES, WIDTH), S, T, torch.randn(EDGES)
    module = fx.export_and_import(Model(), *operands, output_type="linalg-on-tensors")
    text = module.operation.get_asm(print_generic_op_form=True)
    (tmp_path / "f.mlir").write_text(text)
    command = [
        sys.executable,
        "-m",
        "insum",
        "f.mlir",
        f"--target={target}",
        "-o=r.npy",
    ]
    for at, each in enumerate(operands):
        np.save(tmp_path / f"{at}.npy", each.numpy())
        command.append(f"arg{at}={at}.npy")
    subprocess.run(command, cwd=tmp_path, check=True)
    found = torch.from_numpy(np.load(tmp_path / "r.npy"))
    torch.testing.assert_close(found, Model()(*operands), rtol=1e-4, atol=1e-4)
