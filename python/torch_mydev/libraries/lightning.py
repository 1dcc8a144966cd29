"""Lightning's Trainer and Fabric: an accelerator in their registries, and the places that know only their own."""

import sys
from types import ModuleType
from typing import Any

import torch

from torch_mydev import device as mydev
from torch_mydev.device._utils import is_redirected
from torch_mydev.libraries._placement import refuse_move_to_cpu
from torch_mydev.libraries.pytorch.first_use import is_in_use
from torch_mydev.patches import Function, extend, patch

_TRAINER, _FABRIC = "Lightning's Trainer on mydev", "Fabric on mydev"
_DDP = "Lightning's DDP on mydev"
_REFUSAL = "refusing to move a mydev model to the CPU"
_RANDOM = "isolating mydev's random state in Lightning"


def _parse_devices(devices: int | str | list[int]) -> list[int]:
    available = list(range(mydev.device_count()))
    if isinstance(devices, str):
        devices = [int(part) for part in devices.split(",") if part.strip()] if "," in devices else int(devices)
    chosen = available if devices == -1 else list(range(devices) if isinstance(devices, int) else devices)
    if not chosen or not set(chosen) <= set(available):
        raise ValueError(f"devices={devices}: the mydev devices are {available}. Choose among them.")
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

        def __reduce__(self) -> tuple[Any, ...]:
            """For "ddp_spawn"."""
            return _new_accelerator, (base,)

    return MydevAccelerator


def _new_accelerator(base: Any) -> Any:
    return _accelerator_class(base)()


class _CpuForNow(str):
    """What "auto" chose while mydev was not in use."""


def _is_on_cpu_for_now(owner: Any, connector: str) -> bool:
    # Programs on the CPU come by here too, and the registry cannot check the attributes of an instance.
    return isinstance(getattr(getattr(owner, connector, None), "_accelerator_flag", None), _CpuForNow)


def _choose_auto(original: Function) -> str:
    if is_redirected():
        return original()
    if is_in_use():
        return "mydev"
    return _CpuForNow("cpu") if (chosen := original()) == "cpu" else chosen


def _choose_gpu(original: Function) -> str:
    return original() if is_redirected() or (torch.cuda.is_available() and not is_in_use()) else "mydev"


def _is_ours(connector: Any) -> bool:
    return type(connector.accelerator).__name__ == "MydevAccelerator"


def _choose_strategy(original: Function, self: Any) -> Any:
    strategy = original(self)
    if _is_ours(self) and type(strategy).__name__ == "SingleDeviceStrategy":
        return type(strategy)(device=self._parallel_devices[0])
    return strategy


# With device ids it would make a CUDA stream; DDP finds the device from the module without them.
def _ddp_device_ids(original: Function, self: Any) -> list[int] | None:
    return None if self.root_device.type == "mydev" and not is_redirected() else original(self)


def _patch_connector(feature: str, module_name: str, name: str, registry: str, precision: str, plugin: str) -> None:
    """The Trainer's and Fabric's are alike but for these names."""

    patch(f"{module_name}:{name}._choose_auto_accelerator", feature=feature)(_choose_auto)
    patch(f"{module_name}:{name}._choose_gpu_accelerator_backend", feature=feature)(_choose_gpu)
    patch(f"{module_name}:{name}._choose_strategy", feature=feature)(_choose_strategy)

    @patch(f"{module_name}:{name}._check_and_init_precision", feature=feature)
    def _(original: Function, self: Any) -> Any:
        if _is_ours(self) and getattr(self, plugin) is None and getattr(self, precision) in ("16-mixed", "bf16-mixed"):
            return sys.modules[module_name].MixedPrecision(getattr(self, precision), "mydev")
        return original(self)

    @extend(f"{module_name}:{registry}", feature=feature)
    def _(module: ModuleType) -> None:
        getattr(module, registry).register("mydev", _accelerator_class(module.Accelerator), description="torch_mydev")


def _patch_trainer(package: str) -> None:
    module_name = f"{package}.trainer.connectors.accelerator_connector"
    _patch_connector(
        _TRAINER,
        module_name,
        "_AcceleratorConnector",
        "AcceleratorRegistry",
        "_precision_flag",
        "_precision_plugin_flag",
    )
    patch(f"{package}.strategies.ddp:DDPStrategy.determine_ddp_device_ids", feature=_DDP)(_ddp_device_ids)

    @patch(f"{package}.trainer.trainer:Trainer._run", feature=_REFUSAL)
    def _(original: Function, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_on_cpu_for_now(self, "_accelerator_connector"):
            refuse_move_to_cpu(model, "Lightning's Trainer")
        return original(self, model, *args, **kwargs)

    # These keep the sanity check from changing the random numbers of training.
    @patch(f"{package}.utilities.seed:_collect_rng_states", feature=_RANDOM)
    def _(original: Function, *args: Any, **kwargs: Any) -> dict[str, Any]:
        is_missed = is_in_use() and not is_redirected()
        return original(*args, **kwargs) | ({"torch.mydev": mydev.get_rng_state_all()} if is_missed else {})

    @patch(f"{package}.utilities.seed:_set_rng_states", feature=_RANDOM)
    def _(original: Function, states: dict[str, Any], /) -> None:
        original(states)
        mydev.set_rng_state_all(states.get("torch.mydev", []))


def _patch_fabric(package: str) -> None:
    _patch_connector(
        _FABRIC, f"{package}.connector", "_Connector", "ACCELERATOR_REGISTRY", "_precision_input", "_precision_instance"
    )
    patch(f"{package}.strategies.ddp:DDPStrategy._determine_ddp_device_ids", feature=_DDP)(_ddp_device_ids)

    @patch(f"{package}.fabric:Fabric._move_model_to_device", feature=_REFUSAL)
    def _(original: Function, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_on_cpu_for_now(self, "_connector"):
            refuse_move_to_cpu(model, "Fabric")
        return original(self, model, *args, **kwargs)


_patch_trainer("lightning.pytorch")
_patch_trainer("pytorch_lightning")
_patch_fabric("lightning.fabric")
_patch_fabric("lightning_fabric")
