"""Awkward Arrays to and from jagged tensors."""

import importlib.util
from typing import Any, NamedTuple

import torch

from torch_mydev.device._utils import DeviceLike, uses_host_memory
from torch_mydev.device.devices import engine
from torch_mydev.interop._export import export
from torch_mydev.interop._import import as_tensor, must_copy


class Ragged(NamedTuple):
    """Lists nested more deeply than a jagged tensor allows.

    `offsets` has one tensor for each level, the outermost first. List `i` of a level holds the entries from
    `offsets[i]` up to `offsets[i + 1]` of the next level, or of `values`.
    """

    values: torch.Tensor
    offsets: tuple[torch.Tensor, ...]


def from_awkward(array: Any, *, device: DeviceLike = None, copy: bool | None = False) -> torch.Tensor | Ragged:
    """A plain tensor for a rectangular array, a jagged tensor for one level of lists, and Ragged for more.

    `device` and `copy` are as in as_tensor(). Offsets are shared too if they are int64 and start at zero.
    """
    import awkward as ak

    layout, levels = ak.to_layout(array), []
    while not layout.purelist_isregular:
        layout = _without_indirection(layout, copy)
        if isinstance(layout, ak.contents.RegularArray):
            layout = layout.to_ListOffsetArray64(True)
        offsets = layout.offsets.data
        start, stop = int(offsets[0]), int(offsets[-1])
        levels.append(offsets.astype("int64", copy=False) - start if start else offsets.astype("int64", copy=False))
        layout = layout.content[start:stop]

    values = as_tensor(_rectangular_data(layout, copy), device=device, copy=copy)
    all_offsets = tuple(as_tensor(level, device=values.device, copy=copy or None) for level in levels)
    if len(all_offsets) == 1:
        return torch.nested.nested_tensor_from_jagged(values, all_offsets[0])
    return Ragged(values, all_offsets) if all_offsets else values


def _without_indirection(layout: Any, copy: bool | None) -> Any:
    import awkward as ak

    if layout.is_option or layout.is_union or layout.is_record or layout.parameter("__array__") is not None:
        raise TypeError(
            f"from_awkward(): only lists of numbers can be tensors, not {layout.form.type}. Select one field of a "
            "record, and remove missing values with ak.fill_none() or ak.drop_none()."
        )
    if isinstance(layout, ak.contents.ListArray):
        if not bool((layout.starts.data[1:] == layout.stops.data[: layout.length][:-1]).all()):
            must_copy("from_awkward", "the lists are not next to each other", copy)
        return layout.to_ListOffsetArray64(False)
    if layout.is_indexed:
        must_copy("from_awkward", "the array is a selection of another", copy)
        return _without_indirection(layout.project(), copy)
    return layout


def _rectangular_data(layout: Any, copy: bool | None) -> Any:
    layout = _without_indirection(layout, copy)
    if layout.is_regular:
        rows = _rectangular_data(layout.content[: layout.length * layout.size], copy)
        return rows.reshape(layout.length, layout.size, *rows.shape[1:])
    return layout.to_NumpyArray("float64").data if layout.is_unknown else layout.data


def to_awkward(data: torch.Tensor | Ragged, *, copy: bool | None = False) -> Any:
    """An Awkward Array over the same memory: on its "cpu" backend on the host engine, else on its "cuda" backend.

    That one needs a GPU and CuPy. Without them, `copy=None` allows a copy to the host; `True` always copies.
    """
    import awkward as ak

    if isinstance(data, Ragged):
        layout = ak.contents.NumpyArray(_as_array(data.values, copy))
        for offsets in reversed(data.offsets):
            layout = ak.contents.ListOffsetArray(ak.index.Index(_as_array(offsets, copy)), layout)
        return ak.Array(layout)
    if not data.is_nested:
        return to_awkward(Ragged(data, ()), copy=copy)
    if data.layout != torch.jagged or not isinstance(data.shape[1], torch.SymInt):
        raise TypeError("to_awkward(): a nested tensor must have layout torch.jagged, and be ragged in dimension 1.")

    jagged: Any = data
    if jagged.lengths() is None:
        return to_awkward(Ragged(jagged.values(), (jagged.offsets(),)), copy=copy)
    starts = jagged.offsets()[:-1]
    bounds = (ak.index.Index(_as_array(bound, copy)) for bound in (starts, starts + jagged.lengths()))
    return ak.Array(ak.contents.ListArray(*bounds, ak.contents.NumpyArray(_as_array(jagged.values(), copy))))


def _as_array(tensor: torch.Tensor, copy: bool | None) -> Any:
    exported = export(tensor.detach().clone() if copy else tensor)
    if uses_host_memory():
        return importlib.import_module("numpy").asarray(exported)
    if engine() == "cuda" and importlib.util.find_spec("cupy"):
        cupy = importlib.import_module("cupy")
        with cupy.cuda.Device(tensor.device.index):
            return cupy.from_dlpack(exported)
    must_copy("to_awkward", "Awkward reads device memory only through CuPy on a GPU", copy)
    return exported.tensor.cpu().numpy()
