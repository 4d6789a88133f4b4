"""The real Hub client against a small Hub on loopback, in new processes, since it reads its settings on import."""

import hashlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from safetensors.torch import save
from support import python, seeded_transformers, serving

from libreseg.hub.catalogue import find_card

CARD = find_card("LibreEoMTs-panoptic")
FETCH = """
import sys
from libreseg import ModelError
from libreseg.hub.download import fetch
try:
    print(fetch(*sys.argv[1:]))
except ModelError as error:
    sys.exit(str(error))
"""
COMMAND = "from libreseg_cli.main import main; main()"


@pytest.fixture
def hub(tmp_path):
    network = seeded_transformers(classes=133)
    files = {"config.json": network.config.to_json_string().encode(), "model.safetensors": save(network.state_dict())}
    hub = SimpleNamespace(files=files, requests=[], status=200, cuts=0, delay=0, by_repo={})

    def answer(request):
        found = re.fullmatch(r"/[^/]+/[^/]+/resolve/([^/]+)/([^?]+).*", request.path)
        revision, name = found.groups() if found else ("", request.path)
        hub.requests.append((request.command, revision, name, request.headers["Authorization"]))
        headers = {"X-Repo-Commit": CARD.revision}
        files = hub.files | hub.by_repo.get(request.path.split("/")[2], {})
        if hub.status != 200 or name not in files:
            return (
                (404, headers | {"X-Error-Code": "EntryNotFound"}, b"") if hub.status == 200 else (hub.status, {}, b"")
            )
        start, whole = int(re.sub(r"\D", "", request.headers["Range"] or "") or 0), files[name]
        headers |= {"ETag": f'"{hashlib.sha256(whole).hexdigest()}"', "Content-Length": len(whole) - start}
        body = whole[start:]
        if (request.command, name) == ("GET", "model.safetensors"):
            time.sleep(hub.delay)
            body, hub.cuts = body[: len(body) // 2] if hub.cuts > 0 else body, hub.cuts - 1
        return 206 if start else 200, headers, body

    with serving(answer) as address:
        hub.env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HOME": str(tmp_path / "home")}
        hub.env |= {"HF_TOKEN": "secret", "HF_HUB_OFFLINE": "0", "TQDM_POSITION": "-1"}
        hub.fetch = lambda revision=CARD.revision, **env: python(
            FETCH, CARD.repo, revision, env=hub.env | env, check=False
        )
        hub.holds = lambda done: open(done.stdout.strip(), "rb").read() == files["model.safetensors"]  # noqa: SIM115
        yield hub


def test_first_download_then_no_request(hub):
    def cached():
        return {
            row["name"] for row in json.loads(python(COMMAND, "models", "--json", env=hub.env).stdout) if row["cached"]
        }

    assert CARD.name not in cached()
    first = python(COMMAND, "predict", "model=libreeomts-PANOPTIC.pt", env=hub.env)
    assert "model.safetensors" in first.stderr and "100%" in first.stderr and "coffee.png (600x400)" in first.stdout
    assert [request[1:] for request in hub.requests if request[0] == "GET" and request[1]] == [
        (CARD.revision, name, "Bearer secret") for name in ("config.json", "model.safetensors")
    ]
    hub.requests.clear()
    assert CARD.name in cached()
    code = f"import libreseg; m = libreseg.LibreYOLO({CARD.repo!r}); print(m.task, m.names[132])"
    assert python(code, env=hub.env).stdout.split() == ["panoptic", "rug-merged"]
    assert not hub.requests


def test_a_branch_is_cached_too(hub):
    assert hub.holds(hub.fetch("main"))
    hub.requests.clear()
    assert hub.holds(hub.fetch("main")) and hub.holds(hub.fetch("main", HF_HUB_OFFLINE="1")) and not hub.requests


def test_a_refusal_is_one_message_with_the_remedy(hub):
    hub.status = 403
    done = python(COMMAND, "predict", env=hub.env, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 4 and not done.stdout and "secret" not in line
    assert all(part in line for part in (CARD.repo, "403", "model.safetensors", "folder"))


def test_offline_with_an_empty_cache(hub):
    assert "HF_HUB_OFFLINE" in hub.fetch(HF_HUB_OFFLINE="1").stderr and not hub.requests


@pytest.mark.slow
def test_a_cut_connection_never_leaves_half_a_model(hub):
    hub.cuts = 1000
    assert f"Cannot download {CARD.repo}" in hub.fetch().stderr
    hub.cuts = 0
    assert hub.holds(hub.fetch())


def test_two_processes_at_once(hub):
    hub.delay = 1
    with ThreadPoolExecutor(2) as pool:
        assert all(map(hub.holds, pool.map(lambda _: hub.fetch(), range(2))))


def test_a_repo_without_safetensors_gives_its_other_file(hub):
    hub.files["pytorch_model.bin"] = hub.files.pop("model.safetensors")
    assert hub.fetch().stdout.strip().endswith("pytorch_model.bin")


def test_a_repo_is_judged_by_its_settings_before_its_weights_download(hub):
    code = """
import sys, libreseg
for repo in sys.argv[1:]:
    try:
        print(libreseg.LibreYOLO(repo).imgsz)
    except libreseg.ModelError as error:
        print(error)
"""
    config = json.loads(hub.files["config.json"])
    hub.files["config.json"] = json.dumps(config | {"id2label": dict(enumerate(map(str, range(133))))}).encode()
    hub.files["preprocessor_config.json"] = json.dumps({"size": {"shortest_edge": 96}}).encode()
    hub.by_repo = {
        "relu-sem": {"config.json": json.dumps(config | {"hidden_act": "relu"}).encode()},
        "unnamed-sem": {"config.json": json.dumps(config).encode()},
        "bicubic-sem": {"preprocessor_config.json": b'{"resample": 3}'},
    }
    repos = [f"me/{name}" for name in (*hub.by_repo, "taskless", "good-sem")]
    lines = python(code, *repos, env=hub.env).stdout.splitlines()
    for line, expected in zip(lines, ["hidden_act", "names=", "resample", "task=", "96"], strict=True):
        assert expected in line
    assert [request[0] for request in hub.requests if request[2] == "model.safetensors"].count("GET") == 1
