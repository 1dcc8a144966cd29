"""transformers' `generate`: with a static cache, its decoding step is compiled and then runs without Python."""

import contextvars
import copy
import inspect
import sys
import weakref
from typing import Any

import torch

from torch_mydev.compile.progress import compile_progress
from torch_mydev.compile.steady import SteadyLoop
from torch_mydev.patches import Function, patch

_STEADY = "decoding without Dynamo's guards"
# The model whose decoding loop runs none of the user's code between its steps.
_undisturbed: contextvars.ContextVar[Any] = contextvars.ContextVar("undisturbed", default=None)
_breaks_graph: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


@patch("transformers.generation.utils:GenerationMixin._valid_auto_compile_criteria", feature="compiled generation")
def _(original: Function, self: Any, model_kwargs: dict[str, Any], generation_config: Any) -> bool:
    caches = [model_kwargs.get(name) for name in ("cache", "past_key_values")]
    if self.device.type == "mydev" and any(getattr(cache, "is_compileable", False) for cache in caches):
        config = copy.copy(generation_config.compile_config) or sys.modules["transformers"].CompileConfig()
        config._compile_all_devices = True
        generation_config.compile_config = config
        if type(getattr(self, "hf_quantizer", None)).__name__ == "Bnb4BitHfQuantizer":
            # transformers compiles no model of bitsandbytes', but its 4-bit layers trace to one op each.
            self = copy.copy(self)
            self.hf_quantizer = None
    return original(self, model_kwargs, generation_config)


@patch("transformers.integrations.sdpa_attention:use_gqa_in_sdpa", feature="masked attention with no copy of the cache")
def _(original: Function, attention_mask: torch.Tensor | None, key: torch.Tensor, /, *others: Any) -> bool:
    """Our kernels take grouped heads beside a mask."""
    return original(None if key.device.type == "mydev" else attention_mask, key, *others)


def _is_a_librarys(item: Any) -> bool:
    """Whether it runs only code of transformers or PEFT, which leaves the model as it is."""
    held = filter(callable, getattr(item, "__dict__", {}).values())
    return all(str(getattr(each, "__module__", "")).startswith(("transformers.", "peft.")) for each in (item, *held))


@patch("transformers.generation.utils:GenerationMixin._sample", feature=_STEADY)
def _(
    original: Function,
    self: Any,
    input_ids: Any,
    logits_processor: Any,
    stopping_criteria: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not any(getattr(value, "is_compileable", False) is True for value in kwargs.values()) or not input_ids.is_mydev:
        return original(self, input_ids, logits_processor, stopping_criteria, *args, **kwargs)
    between_steps = [
        *logits_processor,
        *stopping_criteria,
        *filter(None, [*args, kwargs.get("streamer")]),
        self.prepare_inputs_for_generation,
        self._update_model_kwargs_for_generation,
    ]
    token = _undisturbed.set(self if all(map(_is_a_librarys, between_steps)) else None)
    try:
        with compile_progress("Compiling the decoding step", sys.modules["transformers"].utils.logging.tqdm):
            return original(self, input_ids, logits_processor, stopping_criteria, *args, **kwargs)
    finally:
        _undisturbed.reset(token)


@patch("transformers.modeling_utils:PreTrainedModel.get_compiled_call", feature=_STEADY)
def _(original: Function, self: Any, compile_config: Any) -> Function:
    piecewise = original(self, compile_config)
    options = (compile_config or self._default_compile_config()).to_dict()
    is_inductors = not inspect.ismethod(piecewise) and options.pop("backend") in ("inductor", "mydev")
    if self.device.type != "mydev" or not is_inductors or self in _breaks_graph:
        return piecewise
    del options["fullgraph"]
    whole = SteadyLoop(self, options, may_skip_guards=_undisturbed.get() is self)

    def step(*arguments: Any, **keywords: Any) -> Any:
        # Dynamo leaves a call under a dispatch mode uncompiled, which is an error for a whole graph.
        if not arguments and self not in _breaks_graph and not torch._C._len_torch_dispatch_stack():
            errors = sys.modules["torch._dynamo.exc"]
            try:
                return whole(keywords)
            except (errors.Unsupported, errors.UserError, errors.FailOnRecompileLimitHit):
                # They come from tracing, so nothing has run.
                _breaks_graph.add(self)
        return piecewise(*arguments, **keywords)

    return step
