"""Dataset downloads, from a local HTTP server."""

import hashlib
import io
import socket
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pygkge.data.datasets import catalog, download
from pygkge.data.load import load_graph
from pygkge.errors import PygkgeError

FILES = {"train.txt": b"a\tr\tb\nb\tr\tc\n", "valid.txt": b"a\tr\tc\n", "test.txt": b"c\tr\ta\n"}


def create_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in FILES.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return {"YAGO3-10.tar.gz": buffer.getvalue()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files.get(self.path[1:])
        self.server.request_count += 1
        is_unavailable = self.server.request_count <= self.server.failure_count
        self.send_response(503 if is_unavailable else 404 if content is None else 200)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PYGKGE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)

    def publish(files, port=None):
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        url = f"http://127.0.0.1:{port or server.server_port}"
        monkeypatch.setattr(
            catalog, "DATASETS", (replace(catalog.DATASETS[0], url=url, downloads=checksums),)
        )
        server.files = dict(files)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.publish, server.request_count, server.failure_count = publish, 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def read_cached_files(data_home):
    return {path.name: path.read_bytes() for path in data_home.glob("*/*")}


@pytest.mark.parametrize("is_plain", [False, True], ids=["archive", "plain files"])
def test_downloads_once(server, tmp_path, is_plain):
    files = FILES | {"test_negatives.txt": b"b\tr\ta\n"} if is_plain else FILES
    server.publish(files if is_plain else create_archive())
    assert not catalog.list_datasets()[0]["cached"]
    assert load_graph("yago3-10").dataset == "YAGO3-10"
    assert read_cached_files(tmp_path) == files and catalog.list_datasets()[0]["cached"]
    assert len(load_graph("YAGO3-10").train) == 2
    assert server.request_count == len(server.files)


def test_a_failed_request_is_retried(server):
    server.publish(create_archive())
    server.failure_count = download.RETRY_COUNT
    assert len(load_graph("YAGO3-10").train) == 2


@pytest.mark.parametrize(("served", "cause"), [(b"c\tr", "wrong checksum"), (None, "HTTP 404 Not Found")])
def test_a_failed_download_leaves_no_files(server, tmp_path, served, cause):
    server.publish(FILES)
    server.files["test.txt"] = served
    with pytest.raises(PygkgeError, match=cause):
        load_graph("YAGO3-10")
    assert read_cached_files(tmp_path) == {}


def test_interrupted_extraction_leaves_no_dataset_directory(server, tmp_path, monkeypatch):
    def interrupt_extraction(path):
        path.with_name("train.txt").write_bytes(b"a\tr")
        raise KeyboardInterrupt

    server.publish(create_archive())
    with monkeypatch.context() as patch:
        patch.setattr(download, "_extract_archive", interrupt_extraction)
        patch.setattr(download.shutil, "rmtree", lambda *_, **__: None)  # kill -9 runs no clean-up
        with pytest.raises(KeyboardInterrupt):
            load_graph("YAGO3-10")
    assert not (tmp_path / "YAGO3-10").exists()
    server.publish(create_archive())
    load_graph("YAGO3-10")
    assert read_cached_files(tmp_path) == FILES


def test_offline_error_names_the_files_and_the_directory(server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server.publish(create_archive(), port=closed.getsockname()[1])
        with pytest.raises(PygkgeError) as error:
            load_graph("YAGO3-10")
    assert f"put train.txt, valid.txt, test.txt in {tmp_path / 'YAGO3-10'}" in str(error.value)
    assert "YAGO3-10.tar.gz" in str(error.value)
