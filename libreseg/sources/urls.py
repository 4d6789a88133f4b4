"""Addresses, and downloading a source within limits."""

import re
import ssl
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from functools import cache
from typing import IO, TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from libreseg.errors import DataError

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 500_000_000
SILENCE_SECONDS = 30.0
TOTAL_SECONDS = 600.0
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp")
_MOST_REDIRECTS = 10
_SECRET_PARAMETER = re.compile(
    r"([?&;][\w-]*(?:pass|password|passwd|pwd|token|secret|sig|signature|credential|api_?key|auth))=[^&;#]*", re.I
)
_IN_MEMORY_BYTES = 2**24  # a larger download waits in a temporary file


def scheme(source: str) -> str:
    """In lower case; empty for what is no address."""
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+]+)://", source)
    return match[1].lower() if match else ""


def shown(url: str) -> str:
    """The URL as it may appear in messages and saved files: with no login, and no secret in its query."""
    return _SECRET_PARAMETER.sub(r"\1=...", _without_login(url))


def _without_login(url: str) -> str:
    parts = _parse(url)
    if parts is None:  # as when a password holds / ? or #, so hide all that might be one
        return re.sub(r"://.*@", "://", url)
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)


def file_name(url: str) -> str:
    """The last part of the path, or else the host, in letters that any file system takes."""
    parts = _parse(_without_login(url))
    name = unquote(parts.path.rstrip("/").rpartition("/")[2] or parts.netloc) if parts else ""
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".") or "download"


def require_valid(url: str) -> SplitResult:
    parts = _parse(url)
    if parts is None:
        raise DataError(f"{shown(url)} is not a valid address. In a password, write / ? # as %2F %3F %23.")
    return parts


def _parse(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is a number
    except ValueError:
        return None
    return parts


class Download:
    """Runs in a thread that nothing joins, so that Ctrl-C and the deadline hold whatever a server does."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._deadline = time.monotonic() + TOTAL_SECONDS
        self._cancelled = threading.Event()
        self._outcome: Future[IO[bytes]] = Future()
        threading.Thread(target=self._run, name="libreseg-download", daemon=True).start()

    def result(self) -> IO[bytes]:
        """The body, in a file that disappears with the last reference to it. Raises DataError."""
        try:
            while not self._outcome.done():
                self._check_deadline()
                self._wait_briefly()  # on Windows, Ctrl-C is seen only between waits
            return self._outcome.result()
        finally:
            self.cancel()

    def cancel(self) -> None:
        self._cancelled.set()

    def _wait_briefly(self) -> None:
        try:
            self._outcome.exception(0.1)
        except TimeoutError:
            return

    def _run(self) -> None:
        try:
            self._outcome.set_result(self._fetch())
        except Exception as error:
            self._outcome.set_exception(error)

    def _fetch(self) -> IO[bytes]:
        import httpx

        parts = require_valid(self._url)
        if parts.scheme not in ("http", "https"):
            raise DataError(f"Cannot read {shown(self._url)}: only http(s), rtsp(s) and rtmp addresses work.")
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        headers = {"User-Agent": "libreseg", "Accept-Encoding": "identity"}
        try:
            with httpx.Client(headers=headers, timeout=SILENCE_SECONDS, verify=_system_certificates()) as client:
                request = client.build_request("GET", _without_login(self._url))
                for _ in range(_MOST_REDIRECTS + 1):  # the client's own following would read each redirect's body
                    with closing(client.send(request, auth=login, stream=True)) as response:
                        if response.next_request is None:
                            return self._read(response)
                        request, login = response.next_request, None  # which keeps a login only for the same host
                raise self._fault(f"it redirects more than {_MOST_REDIRECTS} times")
        except httpx.RemoteProtocolError as error:
            raise self._fault(f"the answer was cut or malformed ({error})") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise self._fault(error) from error

    def _read(self, response: "httpx.Response") -> IO[bytes]:
        if not response.is_success:
            raise self._fault(f"the server answered {response.status_code} {response.reason_phrase}")
        self._check_size(int(response.headers.get("Content-Length", 0)))
        body = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        for chunk in response.iter_raw():
            body.write(chunk)
            self._check_size(body.tell())
            self._check_deadline()
            if self._cancelled.is_set():
                raise self._fault("it was cancelled")
        return body

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise self._fault(f"it is over the limit of {MAX_BYTES // 10**6} MB")

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise self._fault(f"it was not finished after {TOTAL_SECONDS:g} seconds")

    def _fault(self, cause: object) -> DataError:
        return DataError(f"Cannot download {shown(self._url)}: {cause}. Check the address, or pass a local copy.")


@cache
def _system_certificates() -> ssl.SSLContext:
    """The system's, which include a company's own, and certifi's for a Python that has none."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
