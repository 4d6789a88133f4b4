import re

import pytest
from docs_examples import run_page
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ELSEWHERE = ("cluster.md", "architecture.md", "speed.md", "platforms.md", "serve.md", "vlm.md")
"""The first runs with the cluster's tests; the rest have none that can run here."""
SLOW = ("export.md", "train.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in PAGES
        if page.name not in ELSEWHERE
    ],
)
def test_examples_run(page, monkeypatch):
    for module in ("supervision", "sklearn", "onnxscript"):
        pytest.importorskip(module)
    assert run_page(page, monkeypatch)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.is_file(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
