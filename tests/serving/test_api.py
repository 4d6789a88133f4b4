import io
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from support import same, saved, scene, spy_on_passes

from libreseg import DataError, UsageError
from libreseg.formats.depth import DEFAULT_RULE
from libreseg.formats.images import encode_image
from libreseg.inference.options import Options
from libreseg.serving.worker import Worker
from libreseg.sources.frames import image_frame
from libreseg.sources.source import Item

PHOTO = encode_image(scene(), "PNG")


def post(server, content=PHOTO, headers=None, **query):
    return httpx.post(f"{server}/predict", content=content, params=query, headers=headers, trust_env=False, timeout=60)


def get(server, path, **headers):
    return httpx.get(server + path, headers=headers, trust_env=False)


def test_the_three_answers_equal_predicts(server, served_model):
    result, answer = served_model(scene()), post(server).json()
    assert (answer["width"], answer["height"]) == (160, 120)
    for segment, row in zip(answer["segments"], result.summary(), strict=True):
        assert row.items() <= segment.items()
        assert (coco_masks.decode(segment["rle"]) == result.panoptic.segment_mask(row["id"]).numpy()).all()
    assert np.array_equal(Image.open(io.BytesIO(post(server, format="class_map").content)), result.class_map())
    assert post(server, format="overlay").content == encode_image(result.plot(pil=True), "JPEG")


def test_options_in_the_query_or_a_form(server):
    def names(response):
        return sorted({segment["name"] for segment in response.json()["segments"]})

    assert names(post(server, classes="sky,2")) == ["circle", "sky"] and names(post(server, conf=1)) == []
    form = {"files": {"file": ("a.png", PHOTO)}, "trust_env": False}
    assert names(httpx.post(f"{server}/predict", data={"classes": ["tri, angle", "0"]}, **form)) == [
        "sky",
        "tri, angle",
    ]
    assert httpx.post(f"{server}/predict", data={"conf": "7"}, **form).status_code == 422
    assert [post(server, **query).status_code for query in ({"conf": "nan"}, {"source": "a.png"})] == [422, 422]
    assert "Did you mean 'sky'" in post(server, classes="skyy").json()["detail"]


def test_bad_bodies_get_the_reason(server, tmp_path):
    path = saved(tmp_path / "secret.png", scene())
    for body, status, reason in [
        (b"", 415, "not an image"),
        (str(path).encode(), 415, "not an image"),
        (f"{server}/sample".encode(), 415, "not an image"),
        (PHOTO[:900], 400, "truncated"),
        (bytes(2_000_001), 413, "2 MB"),
        (iter([bytes(10**6)] * 3), 413, "2 MB"),
        (encode_image(Image.new("1", (3000, 2000)), "PNG"), 413, "4 megapixels"),
    ]:
        response = post(server, body)
        assert (response.status_code, reason in response.json()["detail"]) == (status, True)
    assert httpx.post(f"{server}/predict", files={"file": (None, str(path))}, trust_env=False).status_code == 400


def test_foreign_hosts_and_origins_are_refused(server):
    port = server.rpartition(":")[2]
    for headers in ({"Host": f"example.test:{port}"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert post(server, headers=headers).status_code == get(server, "/", **headers).status_code == 403
    assert post(server, headers={"Origin": "http://localhost:1", "Host": f"localhost:{port}"}).status_code == 403
    assert post(server, headers={"Origin": f"http://localhost:{port}", "Host": f"localhost:{port}"}).is_success


def test_health_and_the_description(server):
    assert get(server, "/health").json() == {"status": "ok"}
    operation = get(server, "/openapi.json").json()["paths"]["/predict"]["post"]
    assert {"conf", "classes", "format"} <= {parameter["name"] for parameter in operation["parameters"]}
    assert "multipart/form-data" in operation["requestBody"]["content"]


def test_a_full_queue_is_503_and_empties_again(server):
    def status_becomes(status):
        return any(post(server).status_code == status or time.sleep(0.05) for _ in range(100))

    with ExitStack() as uploads:
        for _ in range(8):
            connection = uploads.enter_context(socket.create_connection(("127.0.0.1", int(server.rpartition(":")[2]))))
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        assert status_becomes(503) and get(server, "/health").is_success
    assert status_becomes(200)


def test_concurrent_requests_get_their_own_answers(server, served_model):
    def areas(seed):
        answer = post(server, encode_image(scene(seed), "PNG"), conf=0.8 + seed % 2 / 10).json()
        return [segment["area"] for segment in answer["segments"]]

    with ThreadPoolExecutor(6) as pool:
        for seed, found in enumerate(pool.map(areas, range(18))):
            assert found == [row["area"] for row in served_model(scene(seed), conf=0.8 + seed % 2 / 10).summary()]


def test_waiting_requests_are_batched_and_a_bad_one_spoils_no_other(demo, monkeypatch):
    passes, may_start = spy_on_passes(demo, monkeypatch), threading.Event()
    monkeypatch.setattr(type(demo._runtime), "default_batch", lambda *_: 8)
    worker = Worker(lambda options: may_start.wait() and demo._segmenter(options))

    def submit(content, **options):
        return worker.submit(image_frame(Item(content, "a"), content, DEFAULT_RULE), Options(**options))

    submit(PHOTO, conf=0.5)
    futures = [submit(content) for content in (PHOTO, PHOTO[:900], PHOTO, PHOTO)]
    may_start.set()
    results = [futures[index].result() for index in (0, 2, 3)]
    assert isinstance(futures[1].exception(), DataError) and passes == [1, 3]
    assert all(same(result, demo(scene())) for result in results)


def test_another_host_needs_a_token(demo, monkeypatch):
    monkeypatch.delenv("LIBRESEG_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(UsageError, match="LIBRESEG_TOKEN"):
        demo.serve("0.0.0.0")


@pytest.mark.slow
def test_the_token_guards_the_model(server_with_token):
    for headers, status in (({}, 401), ({"Authorization": "Bearer x"}, 401), ({"Authorization": "Bearer sesame"}, 200)):
        assert post(server_with_token, headers=headers).status_code == status
        assert get(server_with_token, "/model", **headers).status_code == status
    assert get(server_with_token, "/health").is_success
