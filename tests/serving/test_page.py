"""In Chromium."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import saved, scene

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs the chromium program")]

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=[*QUIET, ONLY_LOOPBACK])


@pytest.fixture
def page(browser, server):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or faults.append(request.url))
        page.goto(server)
        expect(page.locator("#model")).to_contain_text("5 classes")
        yield page
    assert not faults


def choose(page, path):
    page.set_input_files("#file", path)
    return page.locator("#segments button")


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    return download.value.path()


def test_pointing_filtering_and_downloads(page, served_model):
    result = served_model(photo := saved(Path("<b>a.png"), scene(size=(640, 480))))
    rows = choose(page, photo)
    expect(rows.locator(".name")).to_have_text([row["name"] for row in result.summary()])
    expect(page.locator("#status")).to_contain_text("<b>a.png")

    segment = result.panoptic.objects[0]
    (left, top, width, height), box = segment["bbox"], page.locator("#picture").bounding_box()
    place = {"x": (left + width / 2) * box["width"] / 640, "y": (top + height / 2) * box["height"] / 480}
    plain = page.locator("#picture").screenshot()
    page.hover("#picture", position=place)
    expect(page.locator("#segments .lit .name")).to_have_text(result.names[segment["category_id"]])
    lit = page.locator("#picture").screenshot()
    rows.nth(segment["id"] - 1).hover()
    assert page.locator("#picture").screenshot() == lit != plain

    page.click("#picture", position=place)
    assert np.array_equal(Image.open(downloaded(page, "Cut-out")), result.cutout(segment["id"]))
    page.select_option("#class", "circle")
    expect(rows).to_have_count(2)
    assert np.array_equal(Image.open(downloaded(page, "Mask")).convert("1"), result.mask("circle"))
    assert [one["name"] for one in json.loads(downloaded(page, "JSON").read_text())["segments"]] == ["circle"] * 2
    with page.expect_request("**/predict?conf=0.99"):
        page.locator("#conf").press("End")


def test_by_keyboard_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#results")).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#segments button").first).to_have_attribute("aria-pressed", "true")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(("kind", "key"), [("drop", "dataTransfer"), ("paste", "clipboardData")])
def test_dropping_and_pasting(page, kind, key):
    send = """async ([kind, key]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([await (await fetch("sample")).blob()], "mine.jpg"));
        document.dispatchEvent(new (kind == "drop" ? DragEvent : ClipboardEvent)(kind, { [key]: transfer }));
    }"""
    page.evaluate(send, [kind, key])
    expect(page.locator("#results")).to_be_visible()
    expect(page.locator("#status")).to_contain_text("mine.jpg")


def test_a_bad_file_is_explained_and_a_tiff_is_shown(page):
    Path("notes.jpg").write_text("words")
    choose(page, "notes.jpg")
    expect(page.get_by_role("alert")).to_contain_text("notes.jpg: The file is not an image")
    expect(choose(page, saved(Path("a.tif"), scene()))).to_have_count(6)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_it_asks_for_the_token(browser, server_with_token):
    with browser.new_context() as context:
        (page := context.new_page()).goto(server_with_token)
        page.fill("#token", "sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#login")).to_be_hidden()
        page.click("#sample")
        expect(page.locator("#segments button").first).to_contain_text("sky")
