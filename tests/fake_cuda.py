"""A fake GPU, implemented with CPU tensors that report ``cuda:0`` as their device.

Like CUDA, it raises on an operation that mixes devices, on NumPy conversion of device memory, and on a
synchronisation during a capture. Its graphs replay the recorded operations on the recorded memory, in an
order that their streams allow. It cannot show that CUDA's own kernels are correct, fast or capturable.
"""

from contextlib import contextmanager
from unittest.mock import Mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
SYNC_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


@contextmanager
def disable_modes():
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def find_tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def get_dense_parts(tensor):
    return (tensor._values(), tensor._indices()) if tensor.is_sparse else (tensor,)


def get_device(tensor):
    """Return the fake device, or ``None`` for a tensor created inside an operation, which matches either."""
    with disable_modes():
        return getattr(get_dense_parts(tensor)[0].untyped_storage(), "fake_device", CPU)


def set_device(tree, device):
    with disable_modes():
        for part in (part for tensor in find_tensors(tree) for part in get_dense_parts(tensor)):
            part.untyped_storage().fake_device = device
    return tree


class DeviceTransfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, device):
        ctx.origin = get_device(tensor)
        return set_device(tensor.clone(), device)

    @staticmethod
    def backward(ctx, gradient):
        return set_device(gradient.clone(), ctx.origin), None


class Stream:
    """Tracks the recorded operations on which its next operation depends."""

    def __init__(self):
        self.dependencies = set()

    def record_event(self):
        return self.dependencies

    def wait_event(self, event):
        self.dependencies = self.dependencies | event

    def wait_stream(self, other):
        pass


class Graph:
    def __init__(self):
        self.operations, self.order, self.snapshots, self.replay_count = [], [], {}, 0

    def snapshot_inputs(self, inputs):
        for part in (part for tensor in inputs for part in get_dense_parts(tensor)):
            storage = part.untyped_storage()
            self.snapshots.setdefault(storage, storage.clone())

    def replay(self):
        """Run the operations in a valid order that differs as much as possible from program order."""
        self.replay_count += 1
        pending, done = dict(enumerate(self.operations)), set()
        while len(self.order) < len(self.operations):
            operation_id = next(
                operation_id for operation_id in reversed(pending) if pending[operation_id][0] <= done
            )
            self.order.append(pending.pop(operation_id))
            done.add(operation_id)
        with disable_modes():
            for _, operation, args, kwargs, outputs in self.order:
                for old, new in zip(
                    find_tensors(outputs), find_tensors(operation(*args, **kwargs)), strict=True
                ):
                    for recorded, computed in zip(get_dense_parts(old), get_dense_parts(new), strict=True):
                        if recorded.data_ptr() != computed.data_ptr():
                            recorded.copy_(computed)


def add_sparse(a, b):
    """Add two sparse tensors without coalescing, as CUDA does."""
    indices, values = torch.cat([a._indices(), b._indices()], 1), torch.cat([a._values(), b._values()])
    return torch.sparse_coo_tensor(indices, values, a.shape, check_invariants=False)


class FakeDispatcher(TorchDispatchMode):
    """Propagates the device from inputs to outputs, counts synchronisations, and records captures."""

    def __init__(self):
        super().__init__()
        self.sync_count, self.graphs, self.capturing, self.largest_float32 = 0, [], None, 0
        self.stream, self.streams, self.last_random_operation = None, [], set()

    def record_sync(self, cause):
        self.sync_count += 1
        if self.capturing:
            raise RuntimeError(f"{cause} is not permitted during a capture")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(operation, args, kwargs or {})

    def _run(self, operation, args, kwargs):
        name, inputs = operation.overloadpacket.__name__, find_tensors((args, kwargs))
        devices = [get_device(x) for x in inputs]
        if CUDA in devices:
            self._check(operation, name, args, kwargs, inputs, devices)
        is_recorded = (
            self.capturing and (CUDA in devices or CPU not in devices) and operation.namespace != "profiler"
        )
        if is_recorded:
            self.capturing.snapshot_inputs(inputs)
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if name in ("add", "add_") and len(inputs) == 2 and all(x.is_sparse for x in inputs):
            assert name == "add"
            operation = add_sparse
        result = operation(*args, **kwargs)
        if not is_view and not name.endswith("_"):
            set_device(result, CUDA if CUDA in devices else CPU if CPU in devices else None)
        elif CUDA in devices and devices[0] is None:
            set_device(result, CUDA)
        if is_recorded and not is_view:
            self._record(operation, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result)))
            sizes = (x.numel() for x in find_tensors(result) if x.dtype == torch.float32)
            self.largest_float32 = max([self.largest_float32, *sizes])
        return result

    def _record(self, operation, *rest):
        dependencies, operation_id = self.stream.dependencies, {len(self.capturing.operations)}
        # CUDA fixes each operation's random offset at capture time. Here they must keep their order.
        if torch.Tag.nondeterministic_seeded in getattr(operation, "tags", ()):
            dependencies, self.last_random_operation = dependencies | self.last_random_operation, operation_id
        self.capturing.operations.append((dependencies, operation, *rest))
        self.stream.dependencies = operation_id

    @contextmanager
    def use_stream(self, stream):
        previous_stream, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = previous_stream

    def create_stream(self, _):
        self.streams.append(Stream())
        return self.streams[-1]

    def _check(self, operation, name, args, kwargs, inputs, devices):
        on_host = [x for x, device in zip(inputs, devices, strict=True) if device == CPU]
        is_synchronizing = bool(SYNC_TAGS & set(operation.tags)) and kwargs.get("output_size") is None
        if name in INDEXING:
            indices = find_tensors(args[1])
            is_synchronizing = bool(on_host) or any(index.dtype == torch.bool for index in indices)
            on_host = [x for x in on_host if not any(x is index for index in indices)]
        if name == "copy_":
            is_synchronizing, on_host = bool(on_host), []
        if any(x.dim() or (x is inputs[0] and name.endswith("_")) for x in on_host):
            raise RuntimeError(f"{name} got tensors on both cuda:0 and cpu")
        if is_synchronizing or name in ("_coalesce", "_to_sparse"):
            self.record_sync(name)

    @contextmanager
    def capture(self, graph, *_):
        """Record ``graph``, then undo all effects, because a real capture executes nothing."""
        self.capturing, generator, self.last_random_operation = graph, torch.get_rng_state(), set()
        for stream in self.streams:
            stream.dependencies = set()
        try:
            yield
            self.graphs.append(graph)
        finally:
            self.capturing = None
            with disable_modes():
                torch.set_rng_state(generator)
                for storage, snapshots in graph.snapshots.items():
                    storage.copy_(snapshots)


class FakeDeviceMode(TorchFunctionMode):
    """Overrides the device that tensors report to Python."""

    def __init__(self, dispatcher):
        super().__init__()
        self.dispatcher = dispatcher

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        if name in ("to", "cpu"):
            return self._move(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if (
            name in ("device", "is_cpu", "is_cuda", "numpy", "tolist")
            and args
            and isinstance(args[0], Tensor)
            and get_device(args[0]) == CUDA
        ):
            if name == "numpy":
                raise TypeError("can't convert a cuda:0 tensor to numpy")
            if name != "tolist":
                return {"device": CUDA, "is_cpu": False, "is_cuda": True}[name]
            self.dispatcher.record_sync(name)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            if name in ("tensor", "as_tensor"):
                self.dispatcher.record_sync(name)
            return set_device(function(*args, **kwargs | {"device": CPU}), CUDA)
        result = function(*args, **kwargs)
        return result if find_tensors((args, kwargs)) else set_device(result, CPU)

    def _move(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = get_device(args[0]), args[0].dtype
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if device is None or device.type == (get_device(tensor) or device).type:
            return result
        self.dispatcher.record_sync("a copy between devices")
        return DeviceTransfer.apply(result, CUDA if device.type == "cuda" else CPU)


def group_by_device(lists, with_indices=False):
    """Replaces the optimisers' C++ helper, which would see the real device."""
    return {(lists[0][0].device, torch.float32): (lists, [])}


@contextmanager
def use_fake_gpu(monkeypatch):
    dispatcher = FakeDispatcher()
    fakes = {
        "device_count": lambda: 1,
        "is_bf16_supported": lambda **_: False,
        "mem_get_info": lambda _: (2**34, 2**34),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "default_generators": [Mock()],
        "Stream": dispatcher.create_stream,
        "stream": dispatcher.use_stream,
        "CUDAGraph": Graph,
        "graph": dispatcher.capture,
    }
    mocked_names = ("current_stream", "graph_pool_handle", "get_rng_state", "set_rng_state")
    with monkeypatch.context() as patch:
        for name, value in (fakes | {name: Mock() for name in mocked_names}).items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(
            torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(group_by_device)
        )
        with dispatcher, FakeDeviceMode(dispatcher):
            yield dispatcher
