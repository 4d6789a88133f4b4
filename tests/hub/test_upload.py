"""The real Hub client against a Hub on loopback that takes commits."""

import base64
import hashlib
import json
import re
from types import SimpleNamespace

import pytest
import yaml
from support import python, serving

from libreseg import LibreYOLO
from libreseg.hub.upload import model_card

PUSH_AND_OPEN = """
import sys
from libreseg import LibreYOLO, UsageError
for names in ("abcde", "vwxyz"):
    LibreYOLO("demo-panoptic", "instance", names=list(names)).push_to_hub("me/shapes")
    opened = LibreYOLO("me/shapes")
    print(opened.task, "".join(opened.names.values()))
try:
    opened.push_to_hub("me/public")
except UsageError as error:
    print(error)
"""


@pytest.fixture
def hub(tmp_path):
    hub = SimpleNamespace(private={"me/public": False}, files={}, large_files={}, commits=0)

    def answer(request):
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        path = request.path.partition("?")[0]
        if stored := re.fullmatch(r"/(me/\w+)/resolve/\w+/(.+)", path):
            headers = {"X-Repo-Commit": f"{hub.commits:040x}"}
            if (content := hub.files.get(stored.groups())) is None:
                return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
            return 200, headers | {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'}, content
        reply = api(path, body)
        return 404 if reply is None else 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    def api(path, body):
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization']}/{asked['name']}"
            hub.private.setdefault(repo, asked.get("private", asked.get("visibility") == "private"))
            return {"url": f"{address}/{repo}"}
        if path.endswith("/preupload/main"):
            modes = {"README.md": "regular", "model.safetensors": "lfs"}
            paths = [file["path"] for file in json.loads(body)["files"]]
            return {"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]}
        if path.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{address}/large"}}}
            return {"transfer": "basic", "objects": [one | upload for one in json.loads(body)["objects"]]}
        if path == "/large":
            hub.large_files[hashlib.sha256(body).hexdigest()] = body
            return {}
        if commit := re.fullmatch(r"/api/models/(.+)/commit/main", path):
            for file in (json.loads(line)["value"] for line in body.splitlines()[1:]):
                content = hub.large_files[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
                hub.files[commit[1], file["path"]] = content
            hub.commits += 1
            return {"commitUrl": f"{address}/{commit[1]}/commit/{hub.commits:040x}", "commitOid": f"{hub.commits:040x}"}
        if (repo := path.removeprefix("/api/models/")) in hub.private:
            return {"id": repo, "private": hub.private[repo]}
        return {} if path == "/api/validate-yaml" else None

    with serving(answer) as address:
        hub.env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HOME": str(tmp_path / "home")}
        hub.env |= {"HF_TOKEN": "secret", "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
        yield hub


def test_a_pushed_model_is_private_and_opens_as_it_was_last_pushed(hub):
    first, second, refusal = python(PUSH_AND_OPEN, env=hub.env).stdout.splitlines()
    assert (first, second) == ("instance abcde", "instance vwxyz") and "is public" in refusal
    assert hub.private["me/shapes"] is True
    assert sorted(hub.files) == [("me/shapes", "README.md"), ("me/shapes", "model.safetensors")]
    assert b'LibreYOLO("me/shapes")' in hub.files["me/shapes", "README.md"]


def test_the_card_has_the_scores_and_names_stay_text(trained_run):
    names = ["<script>alert(1)</script>", "a | b\n# c", "[x](y)", "caf\u00e9", "triangle"]
    card = model_card(LibreYOLO(trained_run["best_checkpoint"], names=names)._checkpoint, None, "me/mine")
    assert yaml.safe_load(card.split("---\n")[1])["pipeline_tag"] == "image-segmentation"
    assert f"| mIoU | {trained_run['fitness']:.4f} |" in card and "| 3 | caf\u00e9 |" in card
    assert not re.search(r"<script|a \||\n# c|\[x\]", card) and trained_run["save_dir"] not in card
