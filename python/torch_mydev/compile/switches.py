"""Inductor's switches for Triton and CUDA. Scripts set them for every device, so they are off while ours compiles."""

from typing import Any

import torch
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from torch_mydev._compat import inductor_setting
from torch_mydev.device._utils import _lazy_init
from torch_mydev.patches import Function, patch

IGNORED = (
    # These turn products into reductions, or choose among templates and kernels by timing them.
    "coordinate_descent_tuning",
    "max_autotune",
    "max_autotune_gemm",
    "b2b_gemm_pass",
    "force_fuse_int_mm_with_mul",
    "benchmark_fusion",
    "benchmark_kernel",
    "triton.autotune_at_compile_time",
    "triton.native_matmul",
    # These ask for kinds of kernel that only Triton's generator has.
    "combo_kernels",
    "epilogue_fusion_user_defined_triton_kernel",
    "align_random_eager",
    "triton.cooperative_reductions",
    "triton.force_cooperative_reductions",
    "triton.decompose_sort_ops",
    "triton.mix_order_reduction",
    "triton.multi_kernel",
    "triton.nested_reduction",
    # These are about the code that launches CUDA's kernels.
    "cpp_wrapper",
    "fx_wrapper",
    "triton.cudagraph_or_error",
)


def _uses_mydev(model: torch.nn.Module, inputs: Any) -> bool:
    graphs = [module.graph for module in model.modules() if isinstance(module, torch.fx.GraphModule)]
    values = [node.meta.get("val", node.meta.get("example_value")) for graph in graphs for node in graph.nodes]
    return any(isinstance(item, torch.Tensor) and item.device.type == "mydev" for item in tree_leaves((inputs, values)))


@patch("torch._inductor.compile_fx:compile_fx", feature="ignoring Inductor's switches for CUDA")
def _ignore_switches(original: Function, model_: Any, example_inputs_: Any, *args: Any, **kwargs: Any) -> Any:
    if _uses_mydev(model_, example_inputs_):
        # The caches' keys name the engine only once it has started.
        _lazy_init()
        # The original applies the patches, to the backward pass too, and comes by here again without them.
        asked = kwargs.get("config_patches") or {}
        if asked or (V.aot_compilation is not True and any(map(inductor_setting, IGNORED))):
            known = [name for name in IGNORED if name in asked or inductor_setting(name) is not None]
            # AOTInductor needs its C++ wrapper, and PyTorch has no header of ours to precompile.
            needed = (
                {"cpp_wrapper": True, "aot_inductor.precompile_headers": False} if V.aot_compilation is True else {}
            )
            kwargs["config_patches"] = asked | dict.fromkeys(known, False) | needed
    return original(model_, example_inputs_, *args, **kwargs)
