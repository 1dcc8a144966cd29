"""transformers: the Trainer's device, precision and random state; the pipelines' device."""

import inspect
import sys
from pathlib import Path
from typing import Any

import torch

from torch_mydev import device
from torch_mydev.device._utils import hidden
from torch_mydev.libraries.accelerate import check_placement
from torch_mydev.libraries.pytorch.first_use import is_in_use
from torch_mydev.patches import Function, patch

_TRAINER = "transformers' Trainer on mydev"
_PRECISION = "the Trainer's bf16 and tf32 on mydev"
_RESUME = "resuming a Trainer with mydev's random state"


@patch("transformers.training_args:is_torch_bf16_gpu_available", feature=_PRECISION)
def _(original: Function) -> bool:
    return is_in_use() or original()


@patch("transformers.training_args:TrainingArguments.__post_init__", feature=_PRECISION)
def _(original: Function, self: Any) -> None:
    # With no GPU these are errors, so they ask for mydev.
    if (self.bf16 or self.bf16_full_eval or self.tf32) and not self.use_cpu and not torch.cuda.is_available():
        device.init()
    if self.tf32 is None or self.use_cpu or not is_in_use():
        original(self)
        return
    tf32, self.tf32 = self.tf32, None
    original(self)
    self.tf32 = tf32
    sys.modules["transformers.training_args"].enable_tf32(tf32)


@patch("transformers.training_args:TrainingArguments._setup_devices", feature=_TRAINER)
def _(original: Function, self: Any) -> torch.device:
    if not is_in_use():
        self._precedes_mydev = True
        with hidden():
            return original(self)
    chosen = original(self)
    if self._n_gpu == 0 and self.distributed_state.device.type != "mydev":
        return chosen
    # More than one means nn.DataParallel, from the first device.
    is_alone = self.distributed_state.distributed_type == "NO" and device.current_device() == 0
    self._n_gpu = device.device_count() if is_alone else 1
    return torch.device("mydev", device.current_device())


@patch("transformers.trainer:Trainer.__init__", feature=_TRAINER)
def _(original: Function, self: Any, model: Any = None, args: Any = None, *others: Any, **kwargs: Any) -> None:
    if args is not None and is_in_use() and vars(args).pop("_precedes_mydev", False):
        vars(args).pop("_setup_devices", None)
        args.device  # noqa: B018 (It chooses again.)
    original(self, model, args, *others, **kwargs)


@patch("transformers.trainer:Trainer._move_model_to_device", feature="refusing to move a mydev model to the CPU")
def _(original: Function, self: Any, model: Any, device: torch.device) -> None:
    check_placement(self.accelerator, model)
    original(self, model, device)


def _state_file(trainer: Any, folder: str) -> Path:
    return Path(folder, f"rng_state_mydev_{trainer.args.process_index}.pth")


@patch("transformers.trainer:Trainer._save_rng_state", feature=_RESUME)
def _(original: Function, self: Any, output_dir: str) -> None:
    original(self, output_dir)
    if is_in_use():
        torch.save(device.get_rng_state(), _state_file(self, output_dir))


@patch("transformers.trainer:Trainer._load_rng_state", feature=_RESUME)
def _(original: Function, self: Any, checkpoint: str | None) -> None:
    original(self, checkpoint)
    if checkpoint is not None and _state_file(self, checkpoint).exists():
        device.set_rng_state(torch.load(_state_file(self, checkpoint), weights_only=True))


@patch("transformers.pipelines.base:Pipeline.__init__", feature="mydev as the default device of pipelines")
def _(original: Function, self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(self, model, *args, **kwargs)
    asked, placement = call.arguments.get("device"), getattr(model, "hf_device_map", None)
    if is_in_use() and placement is None and (asked is None or (isinstance(asked, int) and asked >= 0)):
        call.arguments["device"] = torch.device("mydev", asked or 0)
    original(*call.args, **call.kwargs)
    if is_in_use() and placement is not None and isinstance(first := next(iter(placement.values())), int):
        self.device = torch.device("mydev", first)


def _quantize_on_mydev(original: Function, self: Any, device_map: Any) -> Any:
    if device_map is None and is_in_use():
        device_map = {"": torch.device("mydev", device.current_device())}
    return original(self, device_map)


for _quantizer in ("4bit:Bnb4BitHfQuantizer", "8bit:Bnb8BitHfQuantizer"):
    _target = f"transformers.quantizers.quantizer_bnb_{_quantizer}.update_device_map"
    patch(_target, feature="mydev as the default device of bitsandbytes models")(_quantize_on_mydev)


# The cache asks torch.cuda for the stream of its keys' device, whichever that is.
@patch("torch.cuda:default_stream", feature="transformers' offloaded cache")
def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_ours = any(getattr(argument, "type", None) == "mydev" for argument in args)
    return (device.default_stream if is_ours else original)(*args, **kwargs)
