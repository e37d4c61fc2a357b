"""A user's scoring function as a scorer."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn

from pygkge.errors import PygkgeError
from pygkge.evaluation.scorers import get_chunk_size

type ScoreFunction = Callable[[Tensor, Tensor], Tensor]


def find_module(score_function: object) -> nn.Module | None:
    """Return the module that ``score_function`` is, or is a bound method of."""
    owner = getattr(score_function, "__self__", score_function)
    return owner if isinstance(owner, nn.Module) else None


class FunctionScorer:
    """Scores by ``score_function(entity, relation)``, which returns ``[rows, num_nodes]``.

    The ids are on the device of the function's module, or on the CPU if it has none.
    """

    def __init__(self, score_function: ScoreFunction, num_nodes: int) -> None:
        self.score_function, self.num_nodes = score_function, num_nodes
        module = find_module(score_function)
        tensors = iter(()) if module is None else chain(module.parameters(), module.buffers())
        self.device = next(tensors, torch.empty(0)).device

    @torch.no_grad()
    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        result = self.score_function(entity, relation)
        shape = getattr(result, "shape", None)
        if shape != (len(entity), self.num_nodes):
            actual = type(result).__name__ if shape is None else list(shape)
            raise PygkgeError(
                f"the scoring function must return [rows, num_nodes] = [{len(entity)}, {self.num_nodes}] "
                f"scores, not {actual}"
            )
        scores = torch.as_tensor(result)
        # Ranking overwrites the scores, and the result may be a view of the caller's tensor.
        dtype = torch.promote_types(scores.dtype, torch.float32)
        return scores.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)

    def score_triples(self, triples: Tensor) -> Tensor:
        """Return the score of each row of the ``[n, 3]`` ids."""
        chunks = triples.split(get_chunk_size(self.num_nodes, self.device))
        return torch.cat([self(chunk[:, 0], chunk[:, 1]).gather(1, chunk[:, 2:])[:, 0] for chunk in chunks])
