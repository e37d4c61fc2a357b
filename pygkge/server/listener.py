"""Binding the socket and running uvicorn on it."""

import socket
import sys

import uvicorn
from fastapi import FastAPI

from pygkge.errors import PygkgeError
from pygkge.runs.run import Run
from pygkge.server.security import is_loopback

SHUTDOWN_TIMEOUT_SECONDS = 1


def bind_socket(host: str, port: int, token: str | None) -> socket.socket:
    """Bind a TCP socket without listening, so that a bad address fails before the run is loaded.

    Port 0 selects a free port. A ``host`` that is not loopback requires a ``token``.
    """
    if not token and not is_loopback(host):
        raise PygkgeError(f"--host {host!r} is not loopback, so it requires --token or PYGKGE_TOKEN")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio disables Nagle's algorithm only if the protocol is explicit.
    server_socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if sys.platform != "win32":  # There, this option would allow binding a port that is in use.
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        server_socket.bind((host, port))
    except OSError as error:
        server_socket.close()
        raise PygkgeError(f"cannot listen on --host {host} --port {port}: {error.strerror}") from error
    return server_socket


def get_url(server_socket: socket.socket) -> str:
    """The base URL of a bound socket."""
    host, port = server_socket.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def warm_up(run: Run) -> None:
    """Build the reasoner and the search index, and load the kernels, so the first request is fast."""
    head, relation, _ = run.graph.decode(run.graph.train[:1])[0]
    run.predict(head, relation, explain=run.config.paths)
    run.search_entities("")


def create_server(app: FastAPI) -> uvicorn.Server:
    """A uvicorn server that logs only warnings and errors."""
    config = uvicorn.Config(
        app, log_level="warning", ws="none", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS
    )
    return uvicorn.Server(config)
