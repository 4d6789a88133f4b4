"""`libreseg serve`: a page and an HTTP API for any Segmenter. FastAPI is imported only when one is started."""

import ipaddress
import os
import socket
from contextlib import closing

from libreseg.errors import LibresegError, UsageError, require_extra
from libreseg.progress import note
from libreseg.serving.settings import Access, Limits, ServedModel

__all__ = ["Limits", "ServedModel", "serve"]

_TOKEN_VARIABLE = "LIBRESEG_TOKEN"


def serve(model: ServedModel, host: str, port: int, token: str | None, limits: Limits) -> None:
    access = Access(host, _is_loopback(host), token or os.environ.get(_TOKEN_VARIABLE))
    if not access.is_loopback and not access.token:
        raise UsageError(f"host={host!r} can be reached from other machines. Set {_TOKEN_VARIABLE}, or pass token=.")
    for module in ("fastapi", "python_multipart"):
        require_extra(module, "serve")
    uvicorn = require_extra("uvicorn", "serve")
    from libreseg.serving.app import make_app

    app = make_app(model, access, limits)
    with closing(_listen(host, port)) as listener:
        shown_host = f"[{host}]" if ":" in host else host
        note(f"Serving on http://{shown_host}:{listener.getsockname()[1]} until Ctrl-C.")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise LibresegError(f"Cannot listen on {host}, port {port}: {error}. Pass another host= or port=.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small answer waits 40 ms for an ACK
    return listener
