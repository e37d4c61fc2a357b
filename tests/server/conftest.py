import threading
from contextlib import ExitStack, contextmanager

import pytest

import pygkge
from pygkge.server import create_app
from pygkge.server.listener import bind_socket, create_server, get_url


@pytest.fixture(scope="session")
def people_run(demo):
    """The demo's training facts, with one wrong fact."""
    return pygkge.load([*demo.decode(demo.train), ("Rosa Abbott", "citizen_of", "Westria")])


@contextmanager
def serve_in_thread(run, token):
    with bind_socket("127.0.0.1", 0, token) as server_socket:
        server = create_server(create_app(run, token=token))
        server_socket.listen()
        thread = threading.Thread(target=server.run, args=([server_socket],))
        thread.start()
        try:
            yield get_url(server_socket)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def start_server():
    """Serves a run on a free loopback port until the module ends, and returns its URL."""
    with ExitStack() as stack:
        yield lambda run, token=None: stack.enter_context(serve_in_thread(run, token))
