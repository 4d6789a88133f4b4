import gzip
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from support import needs_linux, serving

from libreseg import DataError
from libreseg.sources import urls


@contextmanager
def dripping(head):
    """A server on loopback that sends `head` and then a byte now and then. Yields its address and an event."""
    asked, stop = threading.Event(), threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(head)
            asked.set()
            while not stop.wait(0.05):
                connection.sendall(b"a")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg", asked
        finally:
            stop.set()


@pytest.mark.parametrize(
    ("url", "shown", "name"),
    [
        ("https://img.example?user=a@b.example", "https://img.example?user=a@b.example", "img.example"),
        ("https://img.example/a@2x.png#b@c", "https://img.example/a@2x.png#b@c", "a_2x.png"),
        ("rtmp://cam.example/1?user=me&pass=x", "rtmp://cam.example/1?user=me&pass=...", "1"),
        ("https://s3.example/a?X-Amz-Signature=x&id=7", "https://s3.example/a?X-Amz-Signature=...&id=7", "a"),
        ("rtsp://me:p@ss@[::1]:554/cam", "rtsp://[::1]:554/cam", "cam"),
        ("rtsp://me:pa/ss#word@cam.example/1", "rtsp://cam.example/1", "1"),
    ],
)
def test_an_address_is_shown_without_its_login_and_with_its_own_host(url, shown, name):
    assert (urls.shown(url), urls.file_name(url)) == (shown, name)


def test_an_at_sign_in_the_query_is_no_login():
    with serving(lambda request: (200, {}, request.path.encode())) as address:
        body = urls.Download(f"{address}?user=a@b.invalid").result()
    assert body.seek(0) == 0 and body.read() == b"/?user=a@b.invalid"


def test_a_redirects_body_is_not_read_and_a_login_stays_with_its_host():
    with serving(lambda request: (200, {}, str(request.headers["Authorization"]).encode())) as target:
        head = f"HTTP/1.1 302 Found\r\nLocation: {target}/b\r\nContent-Length: 1500000000\r\n\r\n"
        with dripping(head.encode()) as (address, _):
            body = urls.Download(address.replace("//", "//me:secret@")).result()
    assert body.seek(0) == 0 and body.read() == b"None"


@pytest.mark.parametrize("location", ["/again", "file:///etc/hostname"])
def test_a_redirect_that_leads_nowhere(location):
    with (
        serving(lambda _: (302, {"Location": location}, b"")) as address,
        pytest.raises(DataError, match="Cannot down"),
    ):
        urls.Download(address).result()


def test_a_compressed_body_is_not_inflated():
    bomb = gzip.compress(bytes(10**7))
    with serving(lambda _: (200, {"Content-Encoding": "gzip"}, bomb)) as address:
        assert urls.Download(address).result().tell() == len(bomb)


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\nEndless: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_the_deadline_holds(head, monkeypatch):
    monkeypatch.setattr(urls, "TOTAL_SECONDS", 0.4)
    with dripping(head) as (address, _), pytest.raises(DataError, match="not finished after"):
        urls.Download(address).result()


@needs_linux
def test_ctrl_c_stops_a_slow_download(tmp_path):
    with dripping(b"HTTP/1.1 200 OK\r\n\r\n") as (address, asked):
        (tmp_path / "list.txt").write_text(f"{address}\n" * 3)
        command = [sys.executable, "-m", "libreseg_cli", "predict", "model=demo-panoptic", "source=list.txt"]
        with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            assert asked.wait(120)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
