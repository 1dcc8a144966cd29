"""Lightning's Trainer: an accelerator through its registry, and the places that only know the built-in ones."""

import importlib
from types import ModuleType
from typing import Any

import torch

from torch_mydev import device as mydev
from torch_mydev.libraries._patching import Patches, Wrapper, around


def _parse_devices(devices: int | str | list[int]) -> list[int]:
    available = list(range(mydev.device_count()))
    if isinstance(devices, str):
        devices = [int(part) for part in devices.split(",") if part.strip()] if "," in devices else int(devices)
    chosen = available if devices == -1 else list(range(devices) if isinstance(devices, int) else devices)
    if not chosen or not set(chosen) <= set(available):
        raise ValueError(f"Trainer(devices={devices}): the mydev devices are {available}. Choose among them.")
    return chosen


def _accelerator_class(base: Any) -> Any:
    class MydevAccelerator(base):
        name = staticmethod(lambda: "mydev")
        is_available = staticmethod(mydev.is_available)
        auto_device_count = staticmethod(mydev.device_count)
        parse_devices = staticmethod(_parse_devices)

        @staticmethod
        def get_parallel_devices(devices: list[int]) -> list[torch.device]:
            return [torch.device("mydev", index) for index in devices]

        def setup_device(self, device: torch.device) -> None:
            mydev.set_device(device)

        def get_device_stats(self, device: torch.device) -> dict[str, Any]:
            return mydev.memory_stats(device)

        def teardown(self) -> None:
            mydev.empty_cache()

    return MydevAccelerator


def _patch_trainer(package: ModuleType) -> None:
    module = importlib.import_module(f"{package.__name__}.trainer.connectors.accelerator_connector")
    connector = module._AcceleratorConnector
    accelerator = _accelerator_class(module.Accelerator)
    module.AcceleratorRegistry.register("mydev", accelerator, description="torch_mydev")
    for chooser in ("_choose_auto_accelerator", "_choose_gpu_accelerator_backend"):
        around(connector, chooser)(lambda original: "mydev")

    @around(connector, "_choose_strategy")
    def _(original: Wrapper, self: Any) -> Any:
        strategy = original(self)
        if isinstance(self.accelerator, accelerator) and isinstance(strategy, module.SingleDeviceStrategy):
            return module.SingleDeviceStrategy(device=self._parallel_devices[0])
        return strategy

    @around(connector, "_check_and_init_precision")
    def _(original: Wrapper, self: Any) -> Any:
        is_mixed = self._precision_plugin_flag is None and self._precision_flag in ("16-mixed", "bf16-mixed")
        if isinstance(self.accelerator, accelerator) and is_mixed:
            return module.MixedPrecision(self._precision_flag, "mydev")
        return original(self)

    # With device ids it would make a CUDA stream; DDP finds the device from the module without them.
    @around(module.DDPStrategy, "determine_ddp_device_ids")
    def _(original: Wrapper, self: Any) -> list[int] | None:
        return None if self.root_device.type == "mydev" else original(self)


PATCHES: Patches = {"lightning.pytorch": _patch_trainer, "pytorch_lightning": _patch_trainer}
