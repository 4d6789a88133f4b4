"""The routes."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from libreseg.errors import DataError, LibresegError, UsageError
from libreseg.formats.images import NotAnImageError
from libreseg.formats.pixels import BYTES_PER_PIXEL
from libreseg.inference.options import Options
from libreseg.serving.answers import Question
from libreseg.serving.guard import Guard
from libreseg.serving.settings import Access, Limits, ServedModel
from libreseg.serving.worker import Worker
from libreseg.sources.frames import image_frame
from libreseg.sources.source import Item

_PAGE = Path(__file__).parent / "page"
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/masks.js": ("masks.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_STATUS_OF_ERROR = {NotAnImageError: 415, DataError: 400, UsageError: 400, ClientDisconnect: 400, LibresegError: 500}
_BYTES = {"type": "string", "format": "binary"}
_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BYTES},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}},
    },
}
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "As `format` says.", "content": {"application/json": {}, "image/jpeg": {}, "image/png": {}}},
    400: {"description": "A damaged image or an unknown class. Each error's `detail` gives the reason."},
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The file or the image is too large."},
    415: {"description": "The body is not an image."},
    503: {"description": "The queue is full."},
}


class _Upload(NamedTuple):
    image: bytes
    question: Question


def make_app(model: ServedModel, access: Access, limits: Limits) -> FastAPI:
    model.make_segmenter(Options())  # so that a model which cannot predict fails now
    guard, worker = Guard(access, limits), Worker(model.make_segmenter)
    app = FastAPI(title="libreseg", openapi_url=None, dependencies=[Depends(guard.require_own_site)])
    private = APIRouter(dependencies=[Depends(guard.require_token)])

    @private.post("/predict", openapi_extra={"requestBody": _BODY}, responses=_ANSWERS)
    async def predict(request: Request, question: Annotated[Question, Query()]) -> Response:
        """Segment one image, sent as the body or as the form field `file`. A form may hold the options too."""
        async with guard.admitted():
            image, question = await _upload(request, await guard.read_body(request), question)
            options = question.options(model.labels)
            frame = await run_in_threadpool(image_frame, Item(image, "The file"), image, model.rule)
            guard.require_pixels(frame.nbytes // BYTES_PER_PIXEL)
            result = await asyncio.wrap_future(worker.submit(frame, options))
            return await run_in_threadpool(question.answer, result)

    @private.get("/model")
    async def describe() -> dict[str, Any]:
        """The task, the classes by index, and the default `conf`."""
        return {"task": model.task.name, "names": model.labels.names, "conf": model.task.default_conf or 0}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers also while the model is busy."""
        return {"status": "ok"}

    app.include_router(private)
    app.get("/openapi.json", include_in_schema=False)(lambda: app.openapi())
    app.get("/sample", include_in_schema=False)(lambda: FileResponse(model.sample))
    for route, (name, media_type) in _PAGE_FILES.items():
        app.get(route, include_in_schema=False)(_page_file(name, media_type))
    for error_type, status in _STATUS_OF_ERROR.items():
        app.add_exception_handler(error_type, _reporting(status))
    return app


async def _upload(request: Request, body: bytes, question: Question) -> _Upload:
    """Any body but a form is the image itself, whatever its stated type."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return _Upload(body, question)

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, receive).form(max_files=1) as form:
        file = form.get("file")
        if file is None or isinstance(file, str):
            raise HTTPException(400, "The form needs the image as a file in its field `file`.")
        fields = {key: form.getlist(key) if key == "classes" else form[key] for key in form if key != "file"}
        try:
            return _Upload(await file.read(), Question.model_validate(question.model_dump() | fields))
        except ValidationError as error:
            raise RequestValidationError(error.errors(include_input=False)) from error


def _page_file(name: str, media_type: str) -> Callable[[], Response]:
    return lambda: FileResponse(_PAGE / name, media_type=media_type, headers=_PAGE_HEADERS)


def _reporting(status: int) -> Callable[[Request, Exception], Response]:
    return lambda _, error: JSONResponse({"detail": str(error)}, status)
