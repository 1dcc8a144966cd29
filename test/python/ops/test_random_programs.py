"""Seeded programs of views, in-place ops and conversions leave the same values in every alias as on the CPU."""

import random

import pytest
import torch

# Every pair of dtypes is a kernel of its own, so the quick run has few.
FEW_DTYPES = (torch.float32, torch.int64)
MANY_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int8, torch.uint8, torch.bool)


def view_of(rng, tensor):
    """The source of a method call that gives a view."""
    if tensor.dim() == 0:
        return "unsqueeze(0)"
    dim, other = rng.randrange(tensor.dim()), rng.randrange(tensor.dim())
    size = tensor.size(dim)
    start = rng.randint(0, size // 2)
    views = [
        f"transpose({dim}, {other})",
        f"permute({rng.sample(range(tensor.dim()), tensor.dim())})",
        f"narrow({dim}, {start}, {rng.randint(0, size - start) if rng.random() < 0.1 else size - start})",
        f"__getitem__((..., slice({start}, None, {rng.randint(2, 3)})))",
        f"unsqueeze({dim})",
        "reshape(-1)" if tensor.numel() else "detach()",
    ]
    views += [f"select({dim}, {rng.randrange(size)})"] if size else []
    views += [f"diagonal({rng.randint(-1, 1)}, {dim}, {other})"] if dim != other else []
    views += [f"unflatten({dim}, (2, {size // 2}))"] if size % 2 == 0 else []
    return rng.choice(views)


def operand_for(rng, tensors, target, dtypes):
    """An expression that broadcasts to the target and shares no memory with it."""
    apart = [
        name
        for name, tensor in tensors.items()
        if tensor.shape == target.shape and tensor.untyped_storage().data_ptr() != target.untyped_storage().data_ptr()
    ]
    if apart and rng.random() < 0.6:
        return rng.choice(apart)
    shape = [1 if rng.random() < 0.2 else size for size in target.shape]
    return f"fresh({shape[::-1]}, {rng.choice(dtypes)}, {rng.randrange(99)}).permute({list(range(len(shape)))[::-1]})"


def next_statement(rng, tensors, dtypes):
    name, new = rng.choice(list(tensors)), f"t{len(tensors)}"
    tensor = tensors[name]
    if rng.random() < 0.4:
        return f"{new} = {name}.{view_of(rng, tensor)}"
    other = operand_for(rng, tensors, tensor, dtypes)
    same = f"{other}.to({tensor.dtype})"
    statements = [
        f"{name}.copy_({other})",
        f"{name}.add_({other})",
        f"{name}.add_({name})",
        f"{name}.mul_({same})",
        f"{name}.fill_({rng.randrange(3)})",
        f"{name}.zero_()",
        f"{name}.masked_fill_({other} > 1, 1)",
        f"torch.maximum({name}, {same}, out={name})",
        f"{new} = {name} + {other}",
        f"{new} = {name}.to({rng.choice(dtypes)})",
        f"{new} = {name}.clone()",
        f"{new} = {name}.contiguous()",
        f"{new} = {name}.expand(2, *{name}.shape).sum(0)",
    ]
    if tensor.dim() > 0 and tensor.numel() > 0:
        dim = rng.randrange(tensor.dim())
        statements += [
            f"{new} = torch.cat([{name}, {name}], {dim}).narrow({dim}, 1, {tensor.size(dim)})",
            f"{name}[[0, -1]] = {name}[[-1, 0]]",
        ]
    return rng.choice(statements)


class Run:
    def __init__(self, device):
        self.tensors = {}
        self._names = {"torch": torch, "fresh": self._fresh}
        self._device = device

    def _fresh(self, shape, dtype, seed):
        return torch.randint(4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype).to(self._device)

    def execute(self, statement):
        """Returns the type of the exception, if there is one."""
        try:
            exec(statement, self._names, self.tensors)
        except RuntimeError as error:
            return type(error)
        return None


def check_program(seed, dtypes, device):
    rng = random.Random(seed)
    cpu, ours = Run("cpu"), Run(device)
    shape = [rng.choice([1, 2, 3, 4, 8, 17]) for _ in range(rng.randint(1, 4))]
    program = [f"t0 = fresh({shape}, {rng.choice(dtypes)}, {seed})"]
    for _ in range(25):
        assert ours.execute(program[-1]) == cpu.execute(program[-1]), "\n".join(program)
        for name, tensor in cpu.tensors.items():
            actual = ours.tensors[name].cpu()
            assert actual.dtype == tensor.dtype and torch.equal(actual, tensor), "\n".join([*program, name])
            # Small whole numbers are exact in every dtype, and converting them is defined.
            if tensor.numel() and not 0 <= tensor.min() <= tensor.max() < 100:
                return
        program.append(next_statement(rng, cpu.tensors, dtypes))


@pytest.mark.parametrize(
    ("dtypes", "seeds"),
    [(FEW_DTYPES, range(60)), pytest.param(MANY_DTYPES, range(60, 600), marks=pytest.mark.slow)],
    ids=["few", "many"],
)
def test_random_programs_match_the_cpu(device, dtypes, seeds):
    for seed in seeds:
        check_program(seed, dtypes, device)
