"""Operands of small whole numbers, whose products are exact in every dtype."""

import contextlib

import torch
from cpu_reference import to_device


def whole(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-3, 4, (*shape, 2), generator=generator).double()
    return (torch.view_as_complex(values) if dtype.is_complex else values[..., 0].long()).to(dtype).contiguous()


def exact_product(a, b):
    wide = torch.complex128 if a.is_complex() else torch.float64
    product = a.to(wide) @ b.to(wide)
    return (product if a.is_floating_point() or a.is_complex() else product.long()).to(a.dtype)


def assert_product_is_exact(a, b, device):
    actual = to_device(a, device) @ to_device(b, device)
    torch.testing.assert_close(actual.cpu(), exact_product(a, b), rtol=0, atol=0)


def in_layout(layout, rows, columns, dtype, seed):
    make = lambda *shape: whole(*shape, dtype=dtype, seed=seed)  # noqa: E731
    return {
        "rows": lambda: make(rows, columns),
        "columns": lambda: make(columns, rows).t(),
        "padded": lambda: make(rows, columns // 16 * 16 + 16)[:, :columns],
        "padded columns": lambda: make(columns, rows // 16 * 16 + 16)[:, :rows].t(),
        "offset": lambda: make(rows + 1, columns + 1)[1:, 1:],
        "stepped": lambda: make(2 * rows, 3 * columns)[::2, ::3],
        "repeated row": lambda: make(1, columns).expand(rows, columns),
        "repeated column": lambda: make(rows, 1).expand(rows, columns),
    }[layout]()


LAYOUTS = ["rows", "columns", "padded", "padded columns", "offset", "stepped", "repeated row", "repeated column"]


@contextlib.contextmanager
def matmul_precision(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
