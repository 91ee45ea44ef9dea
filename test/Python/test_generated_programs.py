"""Generated programs with functions and reductions, against PyTorch.

INSUM_CASES sets how many run, and INSUM_SEED which ones.
"""

import os

import pytest

import insum

torch = pytest.importorskip("torch")
programs = pytest.importorskip("programs")

SHARDS = 8
CASES = int(os.environ.get("INSUM_CASES", "320"))
SEED = int(os.environ.get("INSUM_SEED", "0"))


def list_seeds(shard, share, offset):
    first = (SEED * SHARDS + shard) * 10**4 + offset
    return range(first, first - (-CASES // SHARDS // share))


def bind(program, f, leaves):
    tensors = leaves | {name: torch.tensor(x) for name, x in program.lookups.items()}
    for name, (coords, _, shape) in program.sparse.items():
        tensors[name] = insum.sparse((coords, leaves[name], shape))
    return {name: tensors[name] for name in f.tensors if name in tensors}


def as_list(results):
    return [*results] if type(results) is tuple else [results]


def run(f, tensors):
    return [
        torch.as_tensor(x.to_dense() if isinstance(x, insum.SparseTensor) else x)
        for x in as_list(f(**tensors))
    ]


def assert_as_reference(f, tensors):
    references = as_list(f.reference(**tensors))
    for found, reference in zip(run(f, tensors), references, strict=True):
        values, tolerances = map(torch.as_tensor, reference)
        assert (((found - values).abs() <= tolerances) | (found == values)).all()
    return references


def check_values(seed, target):
    program = programs.Program(seed)
    dtype = program.random.choice([torch.float32] * 3 + [torch.float64])
    leaves = program.get_leaves(dtype)
    f = insum.compile(program.text, outputs=program.outputs, target=target)
    references = assert_as_reference(f, bind(program, f, leaves))
    for reference, expected in zip(references, program.evaluate(leaves), strict=True):
        torch.testing.assert_close(torch.tensor(reference.values), expected)


def draw_padded(seed):
    program = programs.Program(seed)
    for values in program.lookups.values():
        values[program.rng.random(len(values)) < 0.3] = -1
    return program


def check_padding_and_halves(seed, target):
    program = draw_padded(seed)
    for coords, *_ in program.sparse.values():
        coords[:, :1] = coords[:, -1:]
    dtype = program.random.choice([torch.float32, torch.float16, torch.bfloat16])
    f = insum.compile(program.text, outputs=program.outputs, target=target, padding=-1)
    assert_as_reference(f, bind(program, f, program.get_leaves(dtype)))


def differentiate(results, leaves, order):
    """The gradients of a weighted sum of the results, and then of those."""
    for step in range(order):
        generator = torch.Generator().manual_seed(step)
        loss = sum(
            (x * torch.randn(x.shape, dtype=x.dtype, generator=generator)).sum()
            for x in results
        )
        if not loss.requires_grad:
            return [torch.zeros_like(each) for each in leaves]
        results = torch.autograd.grad(
            loss, leaves, create_graph=step + 1 < order, materialize_grads=True
        )
    return results


def check_gradients(seed, target, order):
    program = programs.Program(seed)
    leaves = program.get_leaves(torch.float64)
    count = program.random.randint(1, len(leaves) if order == 1 else 1)
    wanted = [
        leaves[n].requires_grad_() for n in program.random.sample([*leaves], count)
    ]
    f = insum.compile(program.text, outputs=program.outputs, target=target)
    found = differentiate(run(f, bind(program, f, leaves)), wanted, order)
    torch.testing.assert_close(
        found, differentiate(program.evaluate(leaves), wanted, order)
    )


def check_padded_gradients(seed, target):
    """Along one direction, against central differences of the reference."""
    program, step = draw_padded(seed), 1e-7
    f = insum.compile(program.text, outputs=program.outputs, target=target, padding=-1)
    leaves, generator = program.get_leaves(torch.float64), torch.manual_seed(seed)

    def draw(like):
        return torch.randn(like.shape, dtype=like.dtype, generator=generator)

    def evaluate(distance):
        moved = {name: x + distance * direction[name] for name, x in leaves.items()}
        references = as_list(f.reference(**bind(program, f, moved)))
        return torch.cat([torch.tensor(each.values).flatten() for each in references])

    direction = {name: draw(x) for name, x in leaves.items()}
    slopes = (evaluate(step) - evaluate(-step)) / (2 * step)
    weights, distance = draw(slopes), slopes.new_zeros((), requires_grad=True)
    moved = {name: x + distance * direction[name] for name, x in leaves.items()}
    results = torch.cat([x.flatten() for x in run(f, bind(program, f, moved))])
    (found,) = torch.autograd.grad(results @ weights, distance)
    torch.testing.assert_close(found, slopes @ weights, rtol=1e-4, atol=1e-4)


def check_each(seeds, check, *arguments):
    for seed in seeds:
        try:
            check(seed, *arguments)
        except Exception as error:
            raise AssertionError(f"{seed}: {programs.Program(seed).text}") from error


@pytest.mark.parametrize("shard", range(SHARDS))
def test_values_match_pytorch(target, shard):
    check_each(list_seeds(shard, 6, 1000 * (target != "cpu")), check_values, target)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_padding_duplicates_and_halves_match_the_reference(target, shard):
    seeds = list_seeds(shard, 10, 2000 + 1000 * (target != "cpu"))
    check_each(seeds, check_padding_and_halves, target)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shard", range(SHARDS))
def test_gradients_match_pytorch(target, shard, order):
    seeds = list_seeds(shard, 14 * order, 2000 * (1 + order) + 1000 * (target != "cpu"))
    check_each(seeds, check_gradients, target, order)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_gradients_with_padding_match_differences(target, shard):
    seeds = list_seeds(shard, 8, 8000 + 1000 * (target != "cpu"))
    padded = [seed for seed in seeds if programs.Program(seed).lookups]
    check_each(padded, check_padded_gradients, target)


def test_kept_sums_reach_the_backward_pass_in_their_order(target):
    """Fusion moves one of this program's sums past another."""
    check_each([35036], check_gradients, target, 1)
