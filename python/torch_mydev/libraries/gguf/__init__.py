"""transformers: `from_pretrained(..., gguf_file=...)` onto mydev keeps the file's blocks packed."""

import contextlib
import contextvars
import functools
import struct
from typing import Any

import torch

from torch_mydev.libraries.gguf.packed_weight import PackedWeight
from torch_mydev.patches import Function, patch

_FEATURE = "keeping GGUF weights packed"
_ADAPTERS = "saving an adapter of a GGUF model's embeddings or head"
# Only a tokenizer's arrays have more entries.
_LONGEST_CONFIG_ARRAY = 1024
# With these for a device map, Accelerate places the model once its size is known.
_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")

_is_loading = contextvars.ContextVar("loading a GGUF file onto mydev", default=False)


class _PlacedElsewhere(Exception):
    pass


def _is_mydev(device_map: Any) -> bool:
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    try:
        devices = [torch.get_default_device() if place is None else torch.device(place) for place in places]
    except (RuntimeError, TypeError):  # "disk", or a mistake that transformers will report.
        return False
    return {device.type for device in devices} == {"mydev"}


@patch("transformers.configuration_utils:PreTrainedConfig.get_config_dict", feature=_FEATURE)
@patch("transformers.modeling_utils:PreTrainedModel.from_pretrained", feature=_FEATURE)
def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    device_map = kwargs.get("device_map")
    if kwargs.get("gguf_file") and (device_map in _STRATEGIES or _is_mydev(device_map)):
        token = _is_loading.set(True)
        try:
            with contextlib.suppress(_PlacedElsewhere):
                return original(*args, **kwargs)
        finally:
            _is_loading.reset(token)
    return original(*args, **kwargs)


@patch("transformers.modeling_utils:_get_device_map", feature=_FEATURE)
def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    device_map = original(*args, **kwargs)
    if _is_loading.get() and not _is_mydev(device_map):
        raise _PlacedElsewhere
    return device_map


# Every way to the file's contents starts here.
@patch(
    "transformers.integrations.gguf.reader:read_gguf_metadata",
    feature=_FEATURE,
    needs=["_read_metadata", "_read_tensor_table", "_read_value"],
)
def _(original: Function, gguf_path: str, *args: Any, **kwargs: Any) -> Any:
    if _is_loading.get():
        from torch_mydev.libraries.gguf.file import read_tensor_table

        read_tensor_table(gguf_path)
    return original(gguf_path, *args, **kwargs)


@patch("gguf.gguf_reader:GGUFReader._get_field_parts", feature="skipping a GGUF file's vocabulary while a model loads")
def _(original: Function, self: Any, orig_offs: int, raw_type: int) -> Any:
    # It makes two arrays for each token, which can outweigh the model. A config needs only their number.
    if _is_loading.get():
        from gguf import GGUFValueType
        from transformers.integrations.gguf.reader import _read_value

        if raw_type == GGUFValueType.ARRAY:
            _, count = struct.unpack_from("<IQ", self.data, orig_offs)
            if count > _LONGEST_CONFIG_ARRAY:
                _, end = _read_value(self.data, orig_offs, raw_type)
                return end - orig_offs, [bytes(1)], [0] * count, [GGUFValueType.ARRAY, GGUFValueType.UINT8]
    return original(self, orig_offs, raw_type)


@functools.lru_cache(maxsize=1)
def _name_map(make: Function, *args: Any) -> Any:
    return make(*args)


@patch("gguf:get_tensor_name_map", feature="making a GGUF file's map of names once")
def _(original: Function, arch: Any, n_blocks: int) -> Any:
    # transformers asks again for each of a model's hundreds of modules, which takes most of the loading time.
    return _name_map(original, arch, n_blocks) if _is_loading.get() else original(arch, n_blocks)


@patch("transformers.modeling_utils:get_hf_quantizer", feature=_FEATURE)
def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    quantizer, config, device_map = original(*args, **kwargs)
    if _is_loading.get() and kwargs.get("gguf_file") and not quantizer.quantization_config.dequantize:
        from torch_mydev.libraries.gguf.quantizer import PackingQuantizer

        first_place = "mydev" if device_map in _STRATEGIES else next(iter(device_map.values()))
        quantizer = PackingQuantizer(quantizer.quantization_config, torch.device(first_place))
    return quantizer, config, device_map


# Packed weights are frozen, and come from the file: no rank needs another's, and no adapter a copy.


@patch("torch.nn.parallel.distributed:_sync_module_states", feature="DDP over a GGUF model")
def _(original: Function, module: Any, *args: Any, params_and_buffers_to_ignore: Any, **kwargs: Any) -> Any:
    packed = {name for name, weight in module.named_parameters() if isinstance(weight, PackedWeight)}
    return original(module, *args, params_and_buffers_to_ignore={*params_and_buffers_to_ignore, *packed}, **kwargs)


@patch("peft.utils.save_and_load:get_peft_model_state_dict", feature=_ADAPTERS)
@patch("peft.peft_model:get_peft_model_state_dict", feature=_ADAPTERS)
def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return {name: value for name, value in original(*args, **kwargs).items() if not isinstance(value, PackedWeight)}
