"""flex_attention names its devices. Uncompiled, it is then plain ops, as on CUDA; compile/flex has the rest."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.amp.autocast_mode import _cast

from torch_mydev.patches import Function, extend, patch

_FEATURE = "flex_attention"


def register() -> None:
    @patch("torch.nn.attention.flex_attention:_validate_device", feature=_FEATURE)
    def _(original: Function, query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != "mydev":
            original(query, key, value)

    # Activation checkpointing would take what this trace saves for the model's own tensors, and spoil the gradients.
    @patch("torch._higher_order_ops.flex_attention:create_fw_bw_graph", feature=_FEATURE)
    def _(original: Function, score_mod: Any, index_values: Any, /, *args: Any, **kwargs: Any) -> Any:
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        if index_values[0].device.type != "mydev" or not has_hooks:
            return original(score_mod, index_values, *args, **kwargs)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor):
            return original(score_mod, index_values, *args, **kwargs)

    @extend("torch._higher_order_ops.flex_attention:flex_attention", feature=_FEATURE)
    def _(module: ModuleType) -> None:
        autocast = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
        if module.flex_attention.has_kernel_for_dispatch_key(autocast):
            return

        def cast_and_attend(query: Tensor, key: Tensor, value: Tensor, *others: Any) -> Any:
            inputs = _cast((query, key, value), query.device.type, torch.get_autocast_dtype("mydev"))
            with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(autocast)):
                return module.flex_attention(*inputs, *others)

        module.flex_attention.py_impl(autocast)(cast_and_attend)
        module.flex_attention_backward.fallthrough(autocast)
