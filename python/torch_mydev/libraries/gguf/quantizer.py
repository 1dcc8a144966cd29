"""The hooks by which transformers loads a GGUF file onto mydev.

transformers has two loaders. A few architectures have a table of conversions, and the others a tensor processor. With
either, blocks are loaded as uint8, and become PackedWeights once the weights are tied.
"""

import dataclasses
import re
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gguf
import numpy as np
import torch
from transformers import modeling_gguf_pytorch_utils as processors
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations.gguf.reader import read_gguf_metadata
from transformers.integrations.gguf.utils import get_gguf_conversion_mapping, get_gguf_plan
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.quantizer_gguf import GgufHfQuantizer

from torch_mydev.libraries.gguf.file import StoredTensor, read_tensor_table, tensor_error
from torch_mydev.libraries.gguf.packed_weight import PackedWeight, Packing, expand

_EMBEDDINGS = "token_embd.weight"
# Adds the model's weights that a tensor's values make to a dictionary.
Process = Callable[[StoredTensor, np.ndarray, dict[str, Any]], None]


@dataclasses.dataclass
class _Blocks:
    """A weight that stays packed. transformers reads it with `[...]`, when its turn comes."""

    parts: list[StoredTensor]  # Experts' gate and up projections make one weight.
    device: torch.device
    row_order: np.ndarray | None = None
    is_transposed: bool = False

    def __getitem__(self, index: Any) -> torch.Tensor:
        parts = [part.read(self.device) for part in self.parts]
        blocks = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return (
            blocks
            if self.row_order is None
            else blocks.index_select(0, torch.tensor(self.row_order, device=self.device))
        )

    def is_floating_point(self) -> bool:
        return False


class PackingQuantizer(GgufHfQuantizer):
    def __init__(self, quantization_config: Any, device: torch.device) -> None:
        super().__init__(quantization_config)
        self.device = device
        self.stored: dict[str, StoredTensor] = {}
        self.packed: dict[str, _Blocks] = {}

    @property
    def is_trainable(self) -> bool:
        return True

    def validate_environment(self, *args: Any, **kwargs: Any) -> None:
        """The base class looks for kernels on the Hub."""

    def read_header(self, gguf_file: str) -> None:
        super().read_header(gguf_file)
        self.stored = read_tensor_table(gguf_file)
        if _EMBEDDINGS not in self.stored:
            raise tensor_error(gguf_file, _EMBEDDINGS, "is missing")

    def update_dtype(self, dtype: torch.dtype | None) -> torch.dtype:
        self.dtype = dtype or (self.supported and self.header.dtype) or torch.get_default_dtype()
        return self.dtype

    def param_needs_quantization(self, model: Any, param_name: str, **kwargs: Any) -> bool:
        """Which tells transformers that the loaded tensor has another shape."""
        return param_name in self.packed

    def param_element_size(self, model: Any, param_name: str, param: torch.Tensor) -> float:
        if blocks := self.packed.get(param_name):
            return sum(part.end - part.start for part in blocks.parts) / param.numel()
        return param.element_size()

    def _group(self, name_in_model: Callable[[str], str]) -> dict[str, list[StoredTensor]]:
        sources: dict[str, list[StoredTensor]] = {}
        for name in sorted(self.stored):  # Which puts "gate" before "up".
            sources.setdefault(name_in_model(name), []).append(self.stored[name])
        return sources

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        if not self.supported:
            return
        self.mapping = get_gguf_conversion_mapping(self.header.architecture, model.config)
        self.quantized, packable, input_permutations = get_gguf_plan(self.header, self.mapping)
        mapping = deepcopy(self.mapping)  # Matching a name changes it.
        renamings = [rule for rule in mapping if isinstance(rule, WeightRenaming)]
        converters = [rule for rule in mapping if isinstance(rule, WeightConverter)]
        sources = self._group(lambda name: rename_source_key(name, renamings, converters)[0])
        for name, weight in _packable_weights(model).items():
            if parts := sources.get(name):
                _check_parts(parts, name, weight)
                if name in packable and name not in input_permutations and _have_kernels(parts):
                    self.packed[name] = _Blocks(parts, self.device)
        _check_complete(model, set(sources), self.header.path)
        self.packed_modules = dict.fromkeys(self.packed)

    def get_state_dict(self, checkpoint_file: str, model: Any) -> dict[str, Any]:
        if self.supported:
            parts = [part for blocks in self.packed.values() for part in blocks.parts]
            packed = {part.name: _Blocks([part], self.device) for part in parts}
            return super().get_state_dict(checkpoint_file, model) | packed

        config = processors.load_gguf_checkpoint(checkpoint_file)["config"]
        architecture = read_gguf_metadata(checkpoint_file)[0]["general.architecture"]
        processor = processors.TENSOR_PROCESSORS.get(architecture, processors.TensorProcessor)(config=config)
        names = processors.get_gguf_hf_weights_map(model, processor)
        expected, packable = model.state_dict(), _packable_weights(model)

        def process(stored: StoredTensor, values: np.ndarray, made: dict[str, Any]) -> None:
            try:
                values, name, _ = processor.process(
                    weights=values, name=stored.name, tensor_key_mapping=names, parsed_parameters={"tensors": made}
                )
            except (ValueError, RuntimeError) as error:
                raise stored.error(f"has shape {stored.shape}, which does not suit the file's metadata") from error
            if name in names:
                made[names[name]] = values

        state: dict[str, Any] = {}
        for name, parts in self._group(
            lambda name: names.get(name) or names.get(name.removesuffix(".weight"), name)
        ).items():
            if name in packable and _have_kernels(parts) and len(parts[0].shape) == packable[name].dim():
                follow = self._follow_experts if packable[name].dim() == 3 else self._follow_rows
                if blocks := follow(parts, name, packable[name], process):
                    state[name] = self.packed[name] = blocks
                    continue
            for stored in parts:
                process(stored, gguf.dequantize(stored.read().numpy(), stored.type).reshape(stored.shape), state)
            if isinstance(values := state.get(name), np.ndarray):
                _check_shape(parts[0], values.shape, name, expected.get(name))
                state[name] = torch.tensor(values, dtype=self.dtype, device="cpu")
        _check_complete(model, set(state), checkpoint_file, {name: source for source, name in names.items()})
        return state

    def _follow_rows(
        self, parts: list[StoredTensor], name: str, weight: torch.Tensor, process: Process
    ) -> _Blocks | None:
        """Finds out what the processor does to a matrix, by giving it each element's position for a value."""
        stored = parts[0]

        def move(length: int) -> np.ndarray:
            made: dict[str, Any] = {}
            process(stored, np.arange(rows * length, dtype=np.uint32).reshape(rows, length), made)
            return np.asarray(made[name])

        # Short rows save memory, but BLOOM's processor insists on whole ones.
        rows, length = stored.shape[0], 2
        try:
            moved = move(length)
        except ValueError:
            moved = move(length := stored.shape[1])
        for is_transposed, matrix in enumerate((moved, moved.T)):
            if matrix.shape == (rows, length):
                order = matrix[:, :1].astype(np.int64) // length % rows
                if np.array_equal(matrix, order * length + np.arange(length)):
                    _check_shape(stored, stored.shape[:: -1 if is_transposed else 1], name, weight)
                    is_in_order = np.array_equal(order[:, 0], np.arange(rows))
                    return _Blocks(parts, self.device, None if is_in_order else order[:, 0], bool(is_transposed))
        return None

    def _follow_experts(
        self, parts: list[StoredTensor], name: str, weight: torch.Tensor, process: Process
    ) -> _Blocks | None:
        """Finds out whether the processor only joins the parts, by giving it small ones."""
        samples = np.arange(len(parts) * 24).reshape(-1, 2, 3, 4)
        made: dict[str, Any] = {}
        for part, sample in zip(parts, samples, strict=True):
            process(part, sample, made)
        if name not in made or not np.array_equal(made[name], np.concatenate(samples, axis=1)):
            return None
        _check_parts(parts, name, weight)
        return _Blocks(parts, self.device)

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        weights: dict[torch.Tensor, torch.Tensor] = {}
        for name, blocks in self.packed.items():
            loaded, stored = model.get_parameter(name), blocks.parts[0]
            packing = Packing(stored.name, stored.type.name, stored.shape[-1])
            size = (*loaded.shape[:-1], packing.row_length)
            weight = PackedWeight(loaded.data.flatten(0, -2), packing, self.dtype, size)
            weights[loaded] = weight.t() if blocks.is_transposed else weight
        _replace_parameters(model, weights, requires_grad=False)
        if self.supported:
            model._weight_conversions = None  # They are the file's, and saving would undo them.
        return model

    def _dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        packed = [weight for weight in model.parameters() if isinstance(weight, PackedWeight)]
        weights = {weight: expand(weight).to(dtype or weight.dtype).contiguous() for weight in packed}
        _replace_parameters(model, weights, requires_grad=True)
        return model


def _have_kernels(parts: list[StoredTensor]) -> bool:
    return len({part.type for part in parts}) == 1 and parts[0].type.name in torch.ops.mydev._block_formats()


def _packable_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    kinds = torch.nn.Linear | Conv1D | torch.nn.Embedding
    matrices = {f"{name}.weight": layer.weight for name, layer in model.named_modules() if isinstance(layer, kinds)}
    return matrices | {name: each for name, each in model.named_parameters() if ".experts." in name and each.dim() == 3}


def _check_parts(parts: list[StoredTensor], name: str, weight: torch.Tensor) -> None:
    for part in parts:
        joined = [size * len(parts) if dim == 1 else size for dim, size in enumerate(part.shape)]
        if joined != [size for size in weight.shape if size > 1] and joined != list(weight.shape):
            raise _mismatch(part, name, weight)


def _mismatch(stored: StoredTensor, name: str, weight: torch.Tensor) -> ValueError:
    return stored.error(f"has shape {stored.shape}, but by the file's metadata {name} has {tuple(weight.shape)}")


def _check_shape(stored: StoredTensor, shape: tuple[int, ...], name: str, expected: torch.Tensor | None) -> None:
    if expected is not None and shape != expected.shape:
        raise _mismatch(stored, name, expected)


def _check_complete(model: Any, found: set[str], path: str, sources: dict[str, str] | None = None) -> None:
    """transformers would make up random weights. Only a task's own head, outside the numbered layers, may be new."""
    vectors = {weight for weight in model.base_model.parameters() if weight.dim() == 1}
    for name, weight in model.named_parameters():
        if (weight in vectors or re.search(r"\.\d+\.", name)) and not found & {
            name,
            f"{model.base_model_prefix}.{name}",
        }:
            raise tensor_error(path, (sources or {}).get(name, name), "is missing")


def _replace_parameters(model: torch.nn.Module, weights: dict[Any, torch.Tensor], *, requires_grad: bool) -> None:
    """Tied parameters stay tied."""
    parameters = {old: torch.nn.Parameter(new, requires_grad) for old, new in weights.items()}
    for layer in model.modules():
        for name, old in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if old in parameters:
                setattr(layer, name, parameters[old])
