"""One replica of a computation on each of several devices."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from torch_mydev import device as mydev
from torch_mydev.distribute.collectives import batch_reduce
from torch_mydev.distribute.feeding import Batch, feed
from torch_mydev.distribute.names import Name, resolve_distinct, scope
from torch_mydev.distribute.values import Mirrored, PerReplica

_replica_id: ContextVar[int] = ContextVar("replica_id", default=0)


def replica_id() -> int:
    """Inside DeviceGroup.run, the position of the running replica in its group; elsewhere 0."""
    return _replica_id.get()


class DeviceGroup:
    """Distinct devices of this process, each of which runs one replica of a computation."""

    def __init__(self, devices: Name | Iterable[Name]) -> None:
        self.names = resolve_distinct(devices)

    @property
    def devices(self) -> tuple[torch.device, ...]:
        """Each replica's device."""
        return tuple(name.device for name in self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"DeviceGroup({[str(name) for name in self.names]})"

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `function` once for each replica, with its device current and its own part of each PerReplica, however
        nested. The result has the structure of the function's, with a PerReplica at each leaf.

        The calls are made in turn; GPUs overlap because their work is only queued.
        """
        tree_map_only(PerReplica, self._check_replicas, (args, kwargs))
        results = []
        for replica in range(len(self)):
            own_args, own_kwargs = tree_map_only(PerReplica, lambda value, i=replica: value[i], (args, kwargs))  # type: ignore[misc]
            with self._as_replica(replica):
                results.append(tree_flatten(function(*own_args, **own_kwargs)))
        structure = results[0][1]
        for replica, (_, own_structure) in enumerate(results):
            if own_structure != structure:
                raise ValueError(f"run(): replica {replica} returned {own_structure}, but replica 0 {structure}.")
        by_leaf = zip(*(leaves for leaves, _ in results), strict=True)
        return tree_unflatten(
            [None if all(v is None for v in leaf) else PerReplica(leaf) for leaf in by_leaf], structure
        )

    def mirror(self, module: torch.nn.Module) -> Mirrored:
        """A copy of the module on each device."""
        return Mirrored(copy.deepcopy(module).to(device) for device in self.devices)

    def feed(self, batches: Iterable[Any], *, on_host: bool = False) -> Iterator[Batch]:
        """Splits each batch along its first dimension, and uploads one batch ahead unless `on_host`."""
        return feed(batches, [torch.device("cpu")] * len(self) if on_host else self.devices)

    @torch.no_grad()
    def step(self, modules: Mirrored, optimizers: PerReplica, weights: Sequence[float] | None = None) -> None:
        """Gives every copy the weighted mean of the gradients, steps and clears them, and leaves the copies equal.

        With a mean loss on each replica and a Batch's weights, that is the gradient of the whole batch.
        """
        weights = [1 / len(self)] * len(self) if weights is None else weights
        for each in (modules, optimizers, weights):
            self._check_replicas(each)
        gradients = {}
        for copies in zip(*(module.parameters() for module in modules), strict=True):
            # A replica with no examples has NaN gradients, which a weight of zero would not remove.
            shares = [
                own.grad * weight
                for own, weight in zip(copies, weights, strict=True)
                if weight and own.grad is not None
            ]
            if shares:
                gradients[copies] = PerReplica(shares)
        for module in modules:
            module.zero_grad()
        for copies, total in zip(gradients, batch_reduce("sum", gradients.values(), self), strict=True):
            for own, gradient in zip(copies, total, strict=True):
                own.grad = gradient
        for module, optimizer in zip(modules, optimizers, strict=True):
            optimizer.step()
            module.zero_grad()
        for first, *others in zip(*(module.buffers() for module in modules), strict=True):
            for other in others:
                other.copy_(first)

    def _check_replicas(self, value: PerReplica | Sequence[float]) -> None:
        if len(value) != len(self):
            raise ValueError(f"A value has {len(value)} replicas, but the group has {len(self)}. Pass one for each.")

    @contextlib.contextmanager
    def _as_replica(self, replica: int) -> Iterator[None]:
        device = self.names[replica].device
        token = _replica_id.set(replica)
        try:
            with (
                scope(self.names[replica]),
                mydev.device(device) if device.type == "mydev" else contextlib.nullcontext(),
            ):
                yield
        finally:
            _replica_id.reset(token)
