"""A training step as a CUDA graph, which the host launches in one call instead of kernel by kernel."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from pygkge.progress import log
from pygkge.training.cuda.stream_scheduler import MultiStreamScheduler
from pygkge.training.optimizer import Optimizer

NUM_STREAMS = 8


class CapturedStep:
    """Runs and captures ``step`` for the first batch of each shape, and replays the graph for later ones.

    A replay runs no Python, so ``step`` must have static shapes and write its results to existing tensors.
    """

    def __init__(self, optimizer: Optimizer, device: torch.device, use_streams: bool) -> None:
        """``use_streams`` needs every kernel to pass torch's dispatcher, which Triton's do not."""
        self.optimizer, self.device = optimizer, device
        self.streams = [torch.cuda.Stream(device) for _ in range(NUM_STREAMS if use_streams else 1)]
        self.pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.has_failed = False

    def __call__(self, step: Callable[[Tensor], None], rows: Tensor, bounds: tuple[int, ...]) -> None:
        """Run ``step(rows)``. Its shape is determined by ``len(rows)`` and the padding ``bounds``."""
        shape = len(rows), *bounds
        if self.has_failed:
            step(rows)
        elif shape in self.graphs:
            graph, inputs = self.graphs[shape]
            inputs.copy_(rows)
            graph.replay()
        else:
            current_stream, stream = torch.cuda.current_stream(self.device), self.streams[0]
            stream.wait_stream(current_stream)
            with torch.cuda.stream(stream):
                step(rows)  # This is also the warm-up, which initialises lazily created state.
                self._capture(step, shape, rows.clone())
            current_stream.wait_stream(stream)

    def _capture(self, step: Callable[[Tensor], None], shape: tuple, inputs: Tensor) -> None:
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device.index]
        generator_state = generator.clone_state()
        try:
            with (
                self.optimizer.capturable(),
                torch.cuda.graph(graph, self.pool, self.streams[0]),
                MultiStreamScheduler(self.streams) if len(self.streams) > 1 else nullcontext(),
            ):
                step(inputs)
            self.graphs[shape] = graph, inputs
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            log.warning("training continues without a CUDA graph, because the capture failed: %s", reason)
            self.has_failed = True
            self.optimizer.zero_grad()
            generator.graphsafe_set_state(generator_state)  # Its state may still be in capture mode.
