"""torchao would expand int8 weights for each product, and asks torch.cuda before it packs int4."""

from types import ModuleType
from typing import Any

import torch

from torch_mydev.patches import Function, extend, patch

_WORKFLOWS = "torchao.quantization.quantize_.workflows"


def _suits_int8pack_mm(input: torch.Tensor, weight: Any) -> bool:
    # Sizes come from the plain tensors inside: each look at the weight's own is a call of __torch_function__.
    return (
        input.device.type == "mydev"
        and input.dtype in (torch.bfloat16, torch.float16, torch.float32)
        # That op has no gradient, and autocast does not know it.
        and not (input.requires_grad and torch.is_grad_enabled())
        and not torch.is_autocast_enabled("mydev")
        and weight.qdata.ndim == 2
        and weight.act_quant_kwargs is None
        and weight.act_pre_scale is None
        and weight.block_size[-1] == weight.qdata.shape[-1]
        and weight.scale.numel() in (1, weight.qdata.shape[0])
    )


@extend(f"{_WORKFLOWS}.int8.int8_tensor:Int8Tensor", feature="products with packed int8 weights")
def _(module: ModuleType) -> None:
    int8 = module.Int8Tensor
    original = int8._TORCH_FN_TABLE[int8][torch.nn.functional.linear]

    @int8.implements(torch.ops.aten.linear.default)
    @int8.implements_torch_function(torch.nn.functional.linear)
    def linear(func: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if kwargs or not isinstance(args[1], int8) or not _suits_int8pack_mm(args[0], args[1]):
            return original(func, types, args, kwargs)
        input, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        columns, depth = weight.qdata.shape
        scales = weight.scale if weight.scale.numel() == columns else weight.scale.flatten().expand(columns)
        # Inductor fails on scales that it has yet to store. This view makes it store them.
        scales = scales.to(input.dtype).contiguous().as_strided((columns,), (1,))
        result = torch._weight_int8pack_mm(input.reshape(-1, depth).contiguous(), weight.qdata.contiguous(), scales)
        return (result if bias is None else result.add_(bias)).view(*input.shape[:-1], columns)


@patch("torchao.kernel.intmm:safe_int_mm", feature="products of int8 activations and weights")
def _(original: Function, input: torch.Tensor, mat2: torch.Tensor) -> Any:
    return torch._int_mm(input, mat2) if input.device.type == "mydev" else original(input, mat2)


@patch(f"{_WORKFLOWS}.int4.int4_tile_packed_to_4d_tensor:Int4TilePackedTo4dTensor.from_hp", feature="int4 weights")
def _(original: Function, cls: type, hp_tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if hp_tensor.device.type != "mydev":
        return original(cls, hp_tensor, *args, **kwargs)
    # It demands what torch.cuda's kernel needs. Ours runs on every card, and on the host.
    capability = torch.cuda.get_device_capability
    torch.cuda.get_device_capability = lambda device=None: (8, 0)
    try:
        return original(cls, hp_tensor, *args, **kwargs)
    finally:
        torch.cuda.get_device_capability = capability
