"""Who may ask, and how much."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from libreseg.serving.settings import Access, Limits

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_UPLOAD_SECONDS = 120


class Guard:
    """It is used only from the event loop."""

    def __init__(self, access: Access, limits: Limits) -> None:
        self._access, self._limits = access, limits
        self._admitted = 0

    async def require_own_site(self, request: Request) -> None:
        """On loopback, any web page could otherwise use the server: by posting to it, or by pointing its name at it."""
        if not self._access.is_loopback:
            return
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _host_name(host) not in (*_LOOPBACK_NAMES, self._access.host):
            raise HTTPException(403, "This server answers only to localhost.")
        if origin not in (None, f"http://{host}"):
            raise HTTPException(403, "This server answers only to its own page.")

    async def require_token(self, request: Request) -> None:
        given, token = request.headers.get("authorization", ""), self._access.token
        if token and not hmac.compare_digest(given.encode("latin-1"), f"Bearer {token}".encode()):
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        """From before a request's body is read, so that the queue's bound is also that of the memory."""
        if self._admitted >= self._limits.max_queue:
            raise HTTPException(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def read_body(self, request: Request) -> bytes:
        self._require_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._require_size(len(body))
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from None
        return bytes(body)

    def require_pixels(self, count: int) -> None:
        if count > self._limits.max_megapixels * 10**6:
            raise HTTPException(413, f"The image is over the limit of {self._limits.max_megapixels} megapixels.")

    def _require_size(self, nbytes: int) -> None:
        if nbytes > self._limits.max_mb * 10**6:
            raise HTTPException(413, f"The file is over the limit of {self._limits.max_mb} MB.")


def _host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
