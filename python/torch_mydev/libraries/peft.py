"""PEFT would load the adapters of a model on the CPU through mydev."""

from torch_mydev._first_use import hide_until_used

# Those after the first matter if PEFT was imported before us.
for _module in ("utils.other", "utils.save_and_load", "utils.hotswap", "peft_model"):
    hide_until_used(f"peft.{_module}:infer_device")
