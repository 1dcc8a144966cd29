"""A user's Triton kernel in Inductor's code. It is launched as in eager mode, so Triton specialises and tunes it."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import sympy
import triton
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.codegen.wrapper import user_defined_triton_kernel_transitive_closure_source_code as source_of
from torch._inductor.virtualized import V

from torch_mydev import device as mydev

_CONFIG_FIELDS = ("kwargs", "num_warps", "num_stages", "num_ctas", "maxnreg")


class UserKernel:
    """Made of text alone, since the code around it is cached for other processes."""

    def __init__(
        self, name: str, source: str, configs: list[dict[str, Any]], restore_value: list[str], reset_to_zero: list[str]
    ) -> None:
        self._name, self._source, self._configs = name, source, configs
        self._tuning = {"key": [], "restore_value": restore_value or None, "reset_to_zero": reset_to_zero or None}

    @functools.cached_property
    def _kernel(self) -> Any:
        # The program's own function, if it is at hand, has the file and the lines that a fault's report should name.
        kernel = getattr(sys.modules["triton.runtime.jit"], "_triton_jit_function_registry", {}).get(self._name)
        if kernel is None or source_of(kernel) != self._source:
            module = PyCodeCache.load(f"{TritonKernel.gen_common_triton_imports()}\n@triton.jit\n{self._source}")
            kernel = getattr(module, self._name.replace(":", ".").rpartition(".")[2])
        configs = [triton.Config(**fields) for fields in self._configs]
        return triton.autotune(configs, **self._tuning)(kernel) if configs else kernel

    def __call__(self, index: int, grids: Sequence[Sequence[int]], arguments: dict[str, Any]) -> None:
        """There is one grid, or one for each configuration."""

        def grid_for(chosen: dict[str, Any]) -> Sequence[int]:
            settings = [config["kwargs"] for config in self._configs]
            matches = (i for i, values in enumerate(settings) if all(chosen[name] == values[name] for name in values))
            return grids[max(matches, key=lambda i: len(settings[i]))]

        with mydev.device(index):
            self._kernel[grid_for if len(grids) > 1 else grids[0]](**arguments)


def write_launch(node: Any, wrapper: Any) -> None:
    kernel, configs, restore_value, reset_to_zero = node.get_kernel_and_metadata()
    if V.graph.cpp_wrapper:
        raise NotImplementedError(
            f"AOTInductor cannot package the Triton kernel {kernel.__name__} for mydev. Use torch.compile, or write it "
            "with PyTorch's ops."
        )

    def text(value: Any) -> str:
        if isinstance(value, triton.language.constexpr):
            return text(value.value)
        if isinstance(value, dict):
            return f"{{{', '.join(f'{name!r}: {text(item)}' for name, item in value.items())}}}"
        if isinstance(value, list | tuple):
            return f"({''.join(f'{text(item)}, ' for item in value)})"
        if isinstance(value, float):
            return f"float('{value!r}')"
        return wrapper.codegen_sizevar(value) if isinstance(value, sympy.Expr) else wrapper.val_to_arg_str(value)

    fields = [{name: getattr(config, name) for name in _CONFIG_FIELDS} for config in configs]
    origin = f"{kernel.fn.__module__}:{kernel.fn.__qualname__}"
    name = f"triton_{kernel.__name__}_{wrapper.next_kernel_suffix()}"
    for line in ("import triton", f"from {__name__} import UserKernel"):
        wrapper.add_import_once(line)
    wrapper.define_kernel(
        name, f"UserKernel({origin!r}, {source_of(kernel)!r}, {text(fields)}, {restore_value!r}, {reset_to_zero!r})"
    )
    # Beside the kernel's parameters, these hold the launch's options, such as enable_fp_fusion.
    wrapper.writeline(f"{name}({node.get_device().index}, {text(node.grid)}, {text(node.kwargs)})")
