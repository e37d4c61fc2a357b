"""Selection of the training dtype, and a check that the model fits in memory."""

import torch

from pygkge.config.schema import Config
from pygkge.errors import PygkgeError
from pygkge.ops.devices import choose_device as choose_device
from pygkge.ops.devices import get_available_memory
from pygkge.ops.precision import get_native_dtype


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype of the ``precision`` setting; "auto" is the native dtype of ``device``."""
    return get_native_dtype(device) if precision == "auto" else getattr(torch, precision)


def check_memory(config: Config, num_entities: int, num_relations: int, device: torch.device) -> None:
    """Raise an error if the embeddings cannot fit on ``device``, before the OS kills the process."""
    # The weights and their best copy; 1-N scoring adds a gradient, two moments and the candidates.
    copies = 6 if config.scoring == "1-n" else 2
    required = 4 * config.dim * (num_entities * copies + 2 * num_relations * 5)
    available = get_available_memory(device)
    if required > available:
        raise PygkgeError(
            f"the model needs about {required / 1e9:,.1f} GB but {device} has {available / 1e9:,.1f} GB "
            f"free; try a dim of at most {int(config.dim * available / required * 0.7)}"
        )
