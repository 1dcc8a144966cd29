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

    stored: StoredTensor
    device: torch.device
    row_order: torch.Tensor | None = None
    is_transposed: bool = False

    def __getitem__(self, index: Any) -> torch.Tensor:
        if self.row_order is None:
            return self.stored.read(self.device)
        return self.stored.read()[self.row_order].to(self.device)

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
            return (blocks.stored.end - blocks.stored.start) / param.numel()
        return param.element_size()

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        if not self.supported:
            return
        self.mapping = get_gguf_conversion_mapping(self.header.architecture, model.config)
        self.quantized, packable, input_permutations = get_gguf_plan(self.header, self.mapping)
        mapping = deepcopy(self.mapping)  # Matching a name changes it.
        renamings = [rule for rule in mapping if isinstance(rule, WeightRenaming)]
        converters = [rule for rule in mapping if isinstance(rule, WeightConverter)]
        sources = {rename_source_key(name, renamings, converters)[0]: stored for name, stored in self.stored.items()}
        matrices = _matrices(model)
        for name in matrices.keys() & sources.keys():
            _check_shape(sources[name], sources[name].shape, name, matrices[name])
            if name in packable and name not in input_permutations and _has_kernels(sources[name]):
                self.packed[name] = _Blocks(sources[name], self.device)
        _check_complete(model, set(sources), self.header.path)
        self.packed_modules = dict.fromkeys(self.packed)

    def get_state_dict(self, checkpoint_file: str, model: Any) -> dict[str, Any]:
        if self.supported:
            packed = {blocks.stored.name: blocks for blocks in self.packed.values()}
            return super().get_state_dict(checkpoint_file, model) | packed

        config = processors.load_gguf_checkpoint(checkpoint_file)["config"]
        architecture = read_gguf_metadata(checkpoint_file)[0]["general.architecture"]
        processor = processors.TENSOR_PROCESSORS.get(architecture, processors.TensorProcessor)(config=config)
        names = processors.get_gguf_hf_weights_map(model, processor)
        expected, matrices = model.state_dict(), _matrices(model)

        def process(stored: StoredTensor, values: np.ndarray, made: dict[str, Any]) -> None:
            try:
                values, name, _ = processor.process(
                    weights=values, name=stored.name, tensor_key_mapping=names, parsed_parameters={"tensors": made}
                )
            except (ValueError, RuntimeError) as error:
                raise stored.error(f"has shape {stored.shape}, which does not suit the file's metadata") from error
            if name in names:
                _check_shape(stored, values.shape, names[name], expected.get(names[name]))
                made[names[name]] = values

        state: dict[str, Any] = {}
        for stored in self.stored.values():
            name = names.get(stored.name)
            if name in matrices and _has_kernels(stored) and (blocks := self._follow_rows(stored, name, process)):
                state[name] = self.packed[name] = blocks
                continue
            process(stored, gguf.dequantize(stored.read().numpy(), stored.type).reshape(stored.shape), state)
            if isinstance(values := state.get(name), np.ndarray):
                state[name] = torch.tensor(values, dtype=self.dtype, device="cpu")
        _check_complete(model, set(state), checkpoint_file, {name: source for source, name in names.items()})
        return state

    def _follow_rows(self, stored: StoredTensor, name: str, process: Process) -> _Blocks | None:
        """Finds out what the processor does to a matrix, by giving it each element's position for a value."""

        def result_of(values: np.ndarray) -> Any:
            made: dict[str, Any] = {}
            process(stored, values, made)
            return made.get(name)

        blank = np.broadcast_to(np.int8(0), stored.shape)
        if result_of(blank) is blank:
            return _Blocks(stored, self.device)
        rows, length = stored.shape
        positions = np.arange(rows * length, dtype=np.min_scalar_type(rows * length)).reshape(rows, length)
        moved = np.asarray(result_of(positions))
        for is_transposed, matrix in enumerate((moved, moved.T)):
            if matrix.shape == positions.shape and matrix.dtype == positions.dtype:
                order = matrix[:, 0].astype(np.int64) // length % rows
                if all(map(np.array_equal, matrix, (positions[row] for row in order))):
                    return _Blocks(stored, self.device, torch.from_numpy(order), bool(is_transposed))
        return None

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        weights: dict[torch.Tensor, torch.Tensor] = {}
        for name, blocks in self.packed.items():
            loaded, stored = model.get_parameter(name), blocks.stored
            weight = PackedWeight(loaded.data, Packing(stored.name, stored.type.name, stored.shape[1]), self.dtype)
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


def _has_kernels(stored: StoredTensor) -> bool:
    return len(stored.shape) == 2 and stored.type.name in torch.ops.mydev._block_formats()


def _matrices(model: torch.nn.Module, kinds: Any = torch.nn.Linear | Conv1D | torch.nn.Embedding) -> dict[str, Any]:
    return {f"{name}.weight": layer.weight for name, layer in model.named_modules() if isinstance(layer, kinds)}


def _check_shape(stored: StoredTensor, shape: tuple[int, ...], name: str, expected: torch.Tensor | None) -> None:
    if expected is not None and shape != expected.shape:
        raise stored.error(f"has shape {shape}, but by the file's metadata {name} has {tuple(expected.shape)}")


def _check_complete(model: Any, found: set[str], path: str, sources: dict[str, str] | None = None) -> None:
    """transformers would make up random weights. Only a task's own head, outside the numbered layers, may be new."""
    for name in _matrices(model, torch.nn.Linear | Conv1D):
        if re.search(r"\.\d+\.", name) and not found & {name, f"{model.base_model_prefix}.{name}"}:
            raise tensor_error(path, (sources or {}).get(name, name), "is missing")


def _replace_parameters(model: torch.nn.Module, weights: dict[Any, torch.Tensor], *, requires_grad: bool) -> None:
    """Tied parameters stay tied."""
    parameters = {old: torch.nn.Parameter(new, requires_grad) for old, new in weights.items()}
    for layer in model.modules():
        for name, old in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if old in parameters:
                setattr(layer, name, parameters[old])
