"""The command line. Commands import torch only when they run."""

import errno
import logging
import sys
import warnings
from typing import Any

import click
lazy from tqdm import tqdm

from pygkge import __version__
from pygkge.cli import data, evaluate, query, serve, train
from pygkge.errors import PygkgeError
from pygkge.files import reset_file_records
from pygkge.progress import is_first_process, log


class CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Report each error that the user can fix as one line, without a traceback."""
        reset_file_records()
        try:
            return super().invoke(ctx)
        except PygkgeError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            raise click.ClickException(str(error)) from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError) or any(
                fragment in str(error) for fragment in ("out of memory", "allocate memory")
            ):
                raise click.ClickException("out of memory; try a smaller --dim or --batch-size") from error
            raise


@click.group(
    cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def main() -> None:
    """Predict the missing links of a knowledge graph. Start with: pygkge train --dataset demo

    RUN is a directory that train has written. A SOURCE (a file, a directory or a built-in dataset) can
    replace it, and is then answered zero-shot, without training.
    """
    # These categories address programmers. Torch's other warnings stay, such as the build that a GPU needs.
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=category, module="torch")
    log.handlers = [_TqdmHandler()]
    log.setLevel(logging.INFO if is_first_process() else logging.ERROR)


class _TqdmHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


for command in (*train.COMMANDS, *evaluate.COMMANDS, *query.COMMANDS, *data.COMMANDS, serve.serve_run):
    main.add_command(command)
