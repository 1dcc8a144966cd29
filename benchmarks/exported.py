"""Runs a model, exported to ONNX, in another runtime: in float32, and with PyTorch's number of threads."""

import sys
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.workloads import Source, Step

Run = Callable[[np.ndarray], np.ndarray]


def in_onnxruntime(model: bytes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def in_openvino(model: bytes) -> Run:
    # Its import would report to Intel.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    # It would take bfloat16 where the processor has it, and one thread for each physical core.
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def exported_step(runtime: str, source: Source, pretrained: bool) -> Step:
    model, x = source(pretrained)
    program = torch.onnx.export(model.eval(), (x,), dynamo=True, verbose=False)
    assert program is not None
    run = {"onnxruntime": in_onnxruntime, "openvino": in_openvino}[runtime](program.model_proto.SerializeToString())
    array = x.numpy()
    return lambda: torch.from_numpy(run(array))
