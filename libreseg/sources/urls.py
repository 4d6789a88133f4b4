"""Downloading a source within limits."""

import base64
import re
import time
from urllib.parse import quote, unquote, urlsplit

from libreseg.errors import DataError

MAX_BYTES = 500_000_000
SILENCE_SECONDS = 30.0
TOTAL_SECONDS = 600.0


def scheme(source: str) -> str:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+]+)://", source)
    return found[1].lower() if found else ""


def without_login(url: str) -> str:
    """The URL as it may appear in messages and saved files."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def download(url: str) -> bytes:
    import http.client
    import urllib.request

    public, deadline, body = without_login(url), time.monotonic() + TOTAL_SECONDS, bytearray()
    if scheme(url) not in ("http", "https"):
        raise DataError(f"Cannot read {public}: only http(s), rtsp(s) and rtmp addresses work.")
    try:
        request = urllib.request.Request(quote(public, "%/:?&=#@+,;[]!$'()*~"), headers={"User-Agent": "libreseg"})
        if login := urlsplit(url).netloc.rpartition("@")[0]:
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
            )
        with urllib.request.urlopen(request, timeout=SILENCE_SECONDS) as response:
            declared = int(response.headers.get("Content-Length") or 0)
            while max(declared, len(body)) <= MAX_BYTES:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"not finished after {TOTAL_SECONDS:g} seconds")
                if chunk := response.read1(2**20):
                    body += chunk
                elif len(body) < declared:
                    raise ConnectionError("the connection was cut")
                else:
                    return bytes(body)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DataError(f"Cannot download {public}: {error}. Check the address, or pass a local copy.") from error
    raise DataError(f"{public} is over the download limit of {MAX_BYTES // 10**6} MB. Pass a local copy.")
