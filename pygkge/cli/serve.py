"""The ``serve`` command."""

from contextlib import suppress
from typing import Any

import click

from pygkge.cli import options
from pygkge.errors import require_extra


@click.command("serve")
@options.run_options
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Address to bind; any but loopback requires --token.",
)
@click.option(
    "--port",
    default=8000,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="TCP port; 0 selects a free one.",
)
@click.option("--token", envvar="PYGKGE_TOKEN", show_envvar=True, help="Bearer token that clients must send.")
def serve_run(host: str, port: int, token: str | None, **flags: Any) -> None:
    """Serve an HTTP API, and a web page to explore and review the graph."""
    with require_extra("serve", "serving"):
        from pygkge.server.app import create_app
        from pygkge.server.listener import bind_socket, create_server, get_url, warm_up

    with bind_socket(host, port, token) as server_socket:
        run = options.pop_run(flags)
        server = create_server(create_app(run, token=token))
        warm_up(run)
        server_socket.listen()
        click.echo(f"serving {run.graph.name} at {get_url(server_socket)} (Ctrl-C stops it)")
        with suppress(KeyboardInterrupt):
            server.run([server_socket])
