"""Writes a run's history, checkpoints and TensorBoard events during training."""

import time
from typing import Any

from pygkge.errors import require_extra
from pygkge.runs import run_directory
from pygkge.training.trainer import Trainer

CHECKPOINT_INTERVAL_RATIO = 20
"""After a checkpoint, the next is saved only after this multiple of the time that saving took."""


def import_summary_writer() -> Any:
    """Return TensorBoard's ``SummaryWriter`` class, or raise an error that names the missing package."""
    with require_extra("tensorboard", "--tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter


class Recorder:
    """Saves the progress of ``trainer`` in a run directory."""

    def __init__(self, directory: run_directory.RunDirectory, trainer: Trainer) -> None:
        self.directory, self.trainer, self.next_checkpoint = directory, trainer, 0.0
        directory.write_history(trainer.history)

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        """Write the history, a checkpoint if one is due, and the epoch's ``record`` to TensorBoard."""
        trainer, start_time = self.trainer, time.monotonic()
        if start_time >= self.next_checkpoint or record["epoch"] == trainer.config.epochs:
            self.directory.write_tensors(
                run_directory.CHECKPOINT, trainer.state_dict(), history=trainer.history
            )
            self.next_checkpoint = start_time + (1 + CHECKPOINT_INTERVAL_RATIO) * (
                time.monotonic() - start_time
            )
        self.directory.write_history(trainer.history)
        if trainer.config.tensorboard:
            with import_summary_writer()(self.directory.path / "tensorboard") as writer:
                for name in record.keys() - {"epoch"}:
                    writer.add_scalar(name, record[name], record["epoch"])
