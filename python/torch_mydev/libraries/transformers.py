"""transformers: the Trainer's device, bf16 and random state; the pipelines' device; compiled generation."""

import copy
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from torch_mydev import device
from torch_mydev.libraries._patching import Patches, Wrapper, around


def _patch_training_arguments(module: ModuleType) -> None:
    around(module, "is_torch_bf16_gpu_available")(lambda original: device.is_bf16_supported())

    @around(module.TrainingArguments, "_setup_devices")
    def _(original: Wrapper, self: Any) -> torch.device:
        chosen = original(self)
        if self._n_gpu == 0 and self.distributed_state.device.type != "mydev":
            return chosen
        # More would mean nn.DataParallel, which is CUDA's alone; torchrun spreads a Trainer over devices.
        self._n_gpu = 1
        return torch.device("mydev", device.current_device())


def _patch_trainer(module: ModuleType) -> None:
    def state_file(trainer: Any, folder: str) -> Path:
        return Path(folder, f"rng_state_mydev_{trainer.args.process_index}.pth")

    @around(module.Trainer, "_save_rng_state")
    def _(original: Wrapper, self: Any, output_dir: str) -> None:
        original(self, output_dir)
        torch.save(device.get_rng_state(), state_file(self, output_dir))

    @around(module.Trainer, "_load_rng_state")
    def _(original: Wrapper, self: Any, checkpoint: str | None) -> None:
        original(self, checkpoint)
        if checkpoint is not None and state_file(self, checkpoint).exists():
            device.set_rng_state(torch.load(state_file(self, checkpoint), weights_only=True))


def _patch_pipelines(module: ModuleType) -> None:
    @around(module.Pipeline, "__init__")
    def _(original: Wrapper, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        asked, placement = call.arguments.get("device"), getattr(call.arguments["model"], "hf_device_map", None)
        if placement is not None:
            original(*args, **kwargs)
            if isinstance(first := next(iter(placement.values())), int):
                call.arguments["self"].device = torch.device("mydev", first)
            return
        if asked is None or (isinstance(asked, int) and asked >= 0):
            call.arguments["device"] = torch.device("mydev", asked or 0)
        original(*call.args, **call.kwargs)


def _patch_generation(module: ModuleType) -> None:
    @around(module.GenerationMixin, "_valid_auto_compile_criteria")
    def _(original: Wrapper, self: Any, model_kwargs: dict[str, Any], generation_config: Any) -> bool:
        caches = [model_kwargs.get(name) for name in ("cache", "past_key_values")]
        if self.device.type == "mydev" and any(getattr(cache, "is_compileable", False) for cache in caches):
            config = copy.copy(generation_config.compile_config) or sys.modules["transformers"].CompileConfig()
            config._compile_all_devices = True
            generation_config.compile_config = config
        return original(self, model_kwargs, generation_config)


PATCHES: Patches = {
    "transformers.training_args": _patch_training_arguments,
    "transformers.trainer": _patch_trainer,
    "transformers.pipelines.base": _patch_pipelines,
    "transformers.generation.utils": _patch_generation,
}
