"""Downloads and data sets, from a server that each test starts."""

import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest
from rgtensor import Tensor, fetch, nn

from tests.checks import assert_same
from tests.fuzz.damage import tarred

DATA = np.random.default_rng(0).bytes(200_000)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        reply = self.server.files.get(self.path)
        if reply is None:
            self.send_error(404)
        elif isinstance(reply, bytes):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))
        else:
            self.wfile.write(reply())

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RGTENSOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path / "cache"


@pytest.fixture
def start_server(cache):
    servers = []

    def start():
        servers.append(server := http.server.HTTPServer(("127.0.0.1", 0), Handler))
        server.files, server.requests, server.url = {"/data": DATA}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server):
    return start_server()


def tar_of(files):
    return gzip.compress(tarred(files))


def test_a_file_is_downloaded_once_with_a_progress_bar(server, cache, capsys):
    path = fetch(f"{server.url}/data")
    assert "200k/200k" in capsys.readouterr().err
    assert (path.read_bytes(), path.is_relative_to(cache)) == (DATA, True)
    assert (fetch(f"{server.url}/data"), len(server.requests)) == (path, 1)
    server.files["/data"] = b"new"
    assert fetch(f"{server.url}/data", allow_caching=False).read_bytes() == b"new"


def test_names_and_paths(server, cache, tmp_path):
    assert fetch(f"{server.url}/data", "a.bin", subdir="model") == cache / "downloads/model/a.bin"
    assert fetch(f"{server.url}/data", tmp_path / "new/b.bin").read_bytes() == DATA
    assert fetch(str(tmp_path / "new/b.bin")) == tmp_path / "new/b.bin"
    server.files["/caf%C3%A9%201"] = b"spaced"
    assert fetch(f"{server.url}/café 1").read_bytes() == fetch(f"{server.url}/caf%C3%A9%201").read_bytes() == b"spaced"


def test_gunzip_and_from_url(device, server):
    server.files["/data.gz"] = gzip.compress(DATA)
    assert bytes(Tensor.from_url(f"{server.url}/data.gz", gunzip=True).data()) == DATA
    assert fetch(f"{server.url}/data.gz").read_bytes() == server.files["/data.gz"]
    assert_same(Tensor.from_url(f"{server.url}/data", dtype="int32"), np.frombuffer(DATA, np.int32))
    server.files["/text"] = lambda: b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(DATA)
    assert fetch(f"{server.url}/text").read_bytes() == DATA


@pytest.mark.parametrize(
    ("reply", "options", "message"),
    [
        (lambda: b"HTTP/1.1 200 OK\r\nContent-Length: 200001\r\n\r\n" + DATA, {}, "cut short: 200,000 of 200,001"),
        (lambda: b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", {}, "cut short"),
        (lambda: b"HTTP/1.1 200 OK\r\n\r\n" + gzip.compress(DATA)[:-9], {"gunzip": True}, "cut short"),
        (lambda: b"", {}, "closed connection"),
        (b"<html>", {"gunzip": True}, "Not a gzipped file"),
        (DATA, {"sha256": "0" * 64}, "sha256"),
        (None, {}, "404"),
    ],
    ids=["length", "chunks", "gzip", "nothing", "not gzip", "digest", "absent"],
)
def test_a_failed_download_never_enters_the_cache(server, cache, reply, options, message):
    server.files["/data"] = reply
    with pytest.raises(OSError, match=f"{server.url}/data: .*{message}"):
        fetch(f"{server.url}/data", **options)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_cached_file_with_another_digest_is_downloaded_again(server):
    fetch(f"{server.url}/data").write_bytes(b"spoiled")
    assert fetch(f"{server.url}/data", sha256=hashlib.sha256(DATA).hexdigest()).read_bytes() == DATA


def test_credentials_follow_a_redirect_only_within_their_server(server, start_server):
    other = start_server()
    server.files["/1"] = lambda: b"HTTP/1.1 302 Found\r\nLocation: /2\r\n\r\n"
    server.files["/2"] = lambda: f"HTTP/1.1 302 Found\r\nLocation: {other.url}/data\r\n\r\n".encode()
    assert fetch(f"{server.url}/1", headers={"authorization": "word"}).read_bytes() == DATA
    assert server.requests + other.requests == [("/1", "word"), ("/2", "word"), ("/data", None)]


def test_extract_stays_within_its_folder(server, cache):
    server.files |= {"/good": tar_of({"a/b": DATA}), "/bad": tar_of({"../../escaped": b""})}
    assert (fetch(f"{server.url}/good", extract=True) / "a/b").read_bytes() == DATA
    with pytest.raises(ValueError, match="cannot extract"):
        fetch(f"{server.url}/bad", extract=True)
    assert not list(cache.rglob("escaped"))


def test_mnist(device, server, rng):
    expected = []
    for part, count in (("train", 100), ("t10k", 3)):
        images, labels = rng.integers(256, size=(count, 28, 28), dtype="u1"), rng.integers(10, size=count, dtype="u1")
        expected += [images[:, None], labels]
        stored = (
            struct.pack(">4I", 2051, count, 28, 28) + images.tobytes(),
            struct.pack(">2I", 2049, count) + bytes(labels),
        )
        for name, data in zip(("images-idx3", "labels-idx1"), stored):
            server.files[f"/{part}-{name}-ubyte.gz"] = gzip.compress(data)
    for tensor, array in zip(nn.datasets.mnist(url=server.url), expected, strict=True):
        assert_same(tensor, array)
    server.files["/other/train-images-idx3-ubyte.gz"] = gzip.compress(b"text")
    with pytest.raises(ValueError, match=r"train-images.*not an IDX file"):
        nn.datasets.mnist(url=f"{server.url}/other/")


def test_cifar(device, server, rng):
    rows = rng.integers(256, size=(6, 4, 3073), dtype="u1")
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    server.files["/c.tar.gz"] = tar_of(
        {f"cifar-10-batches-bin/{name}.bin": bytes(each) for name, each in zip(names, rows)}
    )
    train, test = rows[:5].reshape(20, 3073), rows[5]
    expected = [train[:, 1:].reshape(20, 3, 32, 32), train[:, 0], test[:, 1:].reshape(4, 3, 32, 32), test[:, 0]]
    for tensor, array in zip(nn.datasets.cifar(url=f"{server.url}/c.tar.gz"), expected, strict=True):
        assert_same(tensor, array)
