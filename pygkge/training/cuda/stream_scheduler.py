"""Concurrent execution of a step's independent operations on several CUDA streams.

A step is hundreds of kernels, each too small to saturate a GPU. In a CUDA graph that was captured from
several streams, a kernel waits only for those whose memory it reads or overwrites.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MAX_RETAINED_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class _Launch:
    stream_index: int
    depth: int
    """The length of the longest chain of operations that ends with this one."""
    event: torch.cuda.Event


def _get_storages(tree: Any) -> list[UntypedStorage]:
    tensors = (x for x in tree_leaves(tree) if isinstance(x, Tensor))
    return [
        part.untyped_storage()
        for x in tensors
        for part in ((x._indices(), x._values()) if x.is_sparse else (x,))
    ]


def _get_mutated_arguments(operation: Any, args: tuple, kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(operation._schema.arguments)
        if argument.is_write or argument.name.startswith("running_")  # Batch norm does not declare those.
    ]


class MultiStreamScheduler(TorchDispatchMode):
    """Assigns the operations in its context to ``streams``, the first of which must be the current one.

    It keeps references to their storages, or torch would reallocate one while another stream still reads it.
    A step that exceeds ``MAX_RETAINED_BYTES`` saturates the GPU anyway, and continues on one stream.
    """

    def __init__(self, streams: list[torch.cuda.Stream]) -> None:
        super().__init__()
        self.streams, self.retained_bytes = streams, 0
        self.last: list[_Launch] = []
        self.writer: dict[UntypedStorage, _Launch] = {}
        self.readers: dict[UntypedStorage, list[_Launch]] = {}

    def __enter__(self) -> Any:
        start = self.streams[0].record_event()
        for stream in self.streams[1:]:
            stream.wait_event(start)
        self.last = [_Launch(stream_index, 0, start) for stream_index in range(len(self.streams))]
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._join_streams()

    def _join_streams(self) -> None:
        self._wait_for(0, self.last)
        self.last = []
        self.writer.clear()
        self.readers.clear()

    def _wait_for(self, stream_index: int, dependencies: Iterable[_Launch]) -> None:
        latest = {other.stream_index: other for other in sorted(dependencies, key=lambda other: other.depth)}
        for other in latest.values():
            if other.stream_index != stream_index:
                self.streams[stream_index].wait_event(other.event)

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation.is_view or not self.last:
            return operation(*args, **kwargs)
        read, written = (
            _get_storages((args, kwargs)),
            _get_storages(_get_mutated_arguments(operation, args, kwargs)),
        )
        dependencies = [self.writer[storage] for storage in read if storage in self.writer]
        dependencies += [reader for storage in written for reader in self.readers.get(storage, ())]
        ready_depth = max((other.depth for other in dependencies), default=0)
        # Choose the stream with the earliest start; break ties by the least idle time.
        previous = min(
            self.last, key=lambda last: (max(last.depth, ready_depth), last not in dependencies, -last.depth)
        )
        stream = self.streams[previous.stream_index]
        self._wait_for(previous.stream_index, dependencies)
        with torch.cuda.stream(stream):
            result = operation(*args, **kwargs)
        launch = _Launch(previous.stream_index, max(previous.depth, ready_depth) + 1, stream.record_event())
        self.last[previous.stream_index] = launch
        allocated = [storage for storage in _get_storages(result) if storage not in read]
        for storage in read:
            self.readers.setdefault(storage, []).append(launch)
        for storage in (*written, *allocated):
            self.writer[storage], self.readers[storage] = launch, []
        self.retained_bytes += sum(storage.nbytes() for storage in allocated)
        if self.retained_bytes > MAX_RETAINED_BYTES:
            self._join_streams()
        return result
