"""PEFT would load the adapters of a model on the CPU through mydev."""

from torch_mydev.libraries.pytorch.first_use import hide_until_used

hide_until_used("peft.utils.other:infer_device", "PEFT")
# These matter if PEFT was imported before us.
for _module in ("utils.save_and_load", "utils.hotswap", "peft_model"):
    hide_until_used(f"peft.{_module}:infer_device", "PEFT", is_optional=True)
