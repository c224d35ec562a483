"""The example page in Chromium, both where it may have threads and where it may not."""

import contextlib
import os
import shutil
import signal
from subprocess import PIPE

import numpy as np
import pytest
from PIL import Image

from runtime_bridge import Model
from runtime_bridge.files.pictures import from_pixels, to_nearest_pixels, to_pixels
from scripts.serve_web import serving
from tests.support import synthetic
from tests.support.cases import DATA, PIXELS, ROOT
from tests.support.commands import start
from tests.support.synthetic import Design
from tests.support.web import BUILD, assert_alike

pytestmark = pytest.mark.web
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

SITE = BUILD / "site"
MARKUP = "<img src=x onerror=alert(1)><b>bold"
both_ways = pytest.mark.parametrize("address", ["isolated", "plain"], indirect=True)


@pytest.fixture(scope="module")
def demo():
    # The tests' empty cache would make it download and compile ggml again.
    command = ["env", "-u", "ADM_CACHE_DIR", ROOT / "scripts/demo_web.sh"]
    with start(command, stdout=PIPE, start_new_session=True) as server:
        try:
            lines = (line for line in server.stdout if line.startswith("Open http://127.0.0.1:"))
            yield (next(lines, None) or pytest.fail(server.stderr.read())).split()[1]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)


@pytest.fixture
def address(request, demo):
    if getattr(request, "param", "isolated") == "isolated":
        yield demo
        return
    with serving(SITE, isolated=False) as plain:
        yield plain


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, address):
    """It must log no error, and ask no other host."""
    context = browser.new_context(viewport={"width": 1200, "height": 860}, has_touch=True)
    opened, faults, asked = context.new_page(), [], []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda line: line.type == "error" and faults.append(line.text))
    opened.on("request", lambda request: asked.append(request.url))
    opened.goto(address)
    wait_for(opened, "Ready to draw")
    yield opened
    context.close()
    assert faults == []
    assert all(url.startswith(address) for url in asked)


@pytest.fixture(scope="module")
def native(demo):
    return Model(SITE / "model.gguf", "cpu")


def wait_for(page, status):
    expect(page.get_by_role("status")).to_contain_text(status)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def enter(page, **fields):
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(str(value))


def canvas(page, selector):
    read = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, values = page.locator(selector).first.evaluate(read)
    return np.array(values, np.uint8).reshape(height, -1, 4)


def saved(page, action):
    with page.expect_download() as download:
        action()
    with Image.open(download.value.path()) as image:
        return download.value.suggested_filename, np.asarray(image.convert("RGBA"))


def drop(page, path, name=None):
    make = """([name, bytes]) => {
      const carried = new DataTransfer();
      const type = name.endsWith(".png") ? "image/png" : "";
      carried.items.add(new File([Uint8Array.fromHex(bytes)], name, { type }));
      return carried;
    }"""
    carried = page.evaluate_handle(make, [name or path.name, path.read_bytes().hex()])
    page.dispatch_event("main", "drop", {"dataTransfer": carried})


def paint_across(page):
    page.locator("#easel").scroll_into_view_if_needed()
    box = page.locator("#easel").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.4 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 0.55 * box["height"])
    page.mouse.up()
    return canvas(page, "#hole")[..., 3] > 0


def screenshot(page, name):
    page.screenshot(path=BUILD / "screenshots" / f"{name}.png")


@both_ways
def test_a_saved_sample_is_the_native_picture(page, native, address, demo):
    threads = page.evaluate("Math.min(navigator.hardwareConcurrency, 8)") if address == demo else 1
    expect(page.locator("#model-facts")).to_contain_text(f"{threads} thread")
    enter(page, Seed=7, Pictures=2)
    press(page, "Draw")
    wait_for(page, "Drew 2 pictures")
    press(page, "seed 8")
    name, pixels = saved(page, lambda: press(page, "Save"))
    assert name == "seed_8.png"
    assert_alike(pixels, to_pixels(native.sample(seed=8))[0])


@both_ways
def test_a_run_shows_its_progress_and_stops_and_the_model_goes_on(page, native):
    enter(page, Pictures=64, Steps=1000)
    press(page, "Draw")
    page.wait_for_function("() => document.querySelector('progress').value > 0")
    forming = canvas(page, "#gallery canvas")
    assert forming.any()
    while (canvas(page, "#gallery canvas") == forming).all():  # so the page is responsive too
        pass
    screenshot(page, "running")
    press(page, "Stop")
    wait_for(page, "Stopped")
    enter(page, Pictures=1, Steps=4)
    press(page, "Draw")
    wait_for(page, "Drew 1 picture")
    assert_alike(canvas(page, "#picture"), to_pixels(native.sample(steps=4))[0])


def test_a_hole_in_a_dropped_picture_is_filled_and_the_rest_is_kept(page, native, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "mine.png")
    drop(page, tmp_path / "mine.png")
    wait_for(page, "Opened mine.png")
    press(page, "Fill")
    expect(page.get_by_role("alert")).to_contain_text("Paint a hole")
    hole = paint_across(page)
    assert hole[6, 10]
    assert not hole[0].any()
    enter(page, Seed=3, Steps=5)
    press(page, "Fill")
    wait_for(page, "Filled")
    name, pixels = saved(page, lambda: press(page, "Save"))
    expected = native.restore("inpaint", from_pixels(PIXELS)[None], mask=hole, seed=3, steps=5)
    assert name == "mine_filled.png"
    assert_alike(pixels, to_nearest_pixels(expected)[0])
    np.testing.assert_array_equal(pixels[~hole, :3], PIXELS[~hole])
    press(page, "Undo")
    np.testing.assert_array_equal(canvas(page, "#picture")[..., :3], PIXELS)


def test_the_keyboard_alone_does_everything(page):
    def reach(name):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == name:
                return
        pytest.fail(f"Tab never reaches {name}")

    for name, text in (("count", "1"), ("steps", "1000")):
        reach(name)
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    wait_for(page, "Drawing")
    page.keyboard.press("Escape")
    wait_for(page, "Stopped")
    for key in ("Control+a", "4", "Enter"):
        page.keyboard.press(key)
    wait_for(page, "Drew 1 picture")
    before = canvas(page, "#picture")
    reach("easel")
    for key in ("ArrowUp", "Space", "Shift+ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    hole = canvas(page, "#hole")[..., 3] > 0
    reach("fill")
    page.keyboard.press("Enter")
    wait_for(page, "Filled")
    reach("save")
    changed = (saved(page, lambda: page.keyboard.press("Enter"))[1] != before).any(-1)
    assert changed[hole].any()
    assert not changed[~hole].any()
    reach("model-file")
    with page.expect_file_chooser():
        page.keyboard.press("Space")


def test_a_dropped_model_takes_over_with_its_classes(page, converted):
    path = converted("updown_class_cond")
    drop(page, path, f"{MARKUP}.gguf")
    expect(page.locator("#model-name")).to_have_text(f"{MARKUP}.gguf")
    enter(page, Pictures=1, Steps=3, Class=2)
    press(page, "Draw")
    wait_for(page, "Drew 1 picture")
    expected = Model(path, "cpu").sample(steps=3, labels=[2])
    assert_alike(canvas(page, "#picture"), to_pixels(expected)[0])


@both_ways
def test_a_bad_file_is_explained_as_text_and_the_model_stays(page, tmp_path, converted):
    good = (SITE / "model.gguf").read_bytes()
    (tmp_path / "cut.gguf").write_bytes(good[:-1000])
    (tmp_path / "flipped.gguf").write_bytes(good[:-1000] + bytes([good[-1000] ^ 1]) + good[-999:])
    synthetic.write(Design(variance=MARKUP), tmp_path / "markup.gguf")
    os.truncate(shutil.copy(SITE / "model.gguf", tmp_path / "huge.gguf"), 5 * 10**9)
    for path, cause in (
        (tmp_path / "cut.gguf", "the file is truncated"),
        (tmp_path / "flipped.gguf", "fails its checksum"),
        (tmp_path / "huge.gguf", "at 5.0 GB it is too large"),
        (DATA / "format_2/tiny.gguf", "bring it up to date with `adm convert"),
        (ROOT / "models/digits16_diffusion.pt", "if it is a checkpoint, convert it"),
        (converted("digits16_classifier"), 'kind is "classifier"'),
        (tmp_path / "markup.gguf", MARKUP),
    ):
        page.get_by_label("Open a model").set_input_files(path)
        expect(page.get_by_role("alert")).to_contain_text(f"{path.name}: ")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(page.locator("img, b")).to_have_count(0)
    screenshot(page, "refusal")
    drop(page, tmp_path / "markup.gguf", "broken.png")
    expect(page.get_by_role("alert")).to_contain_text("broken.png: this browser cannot read it")
    enter(page, Pictures=1, Steps=2)
    press(page, "Draw")
    wait_for(page, "Drew 1 picture")


def test_the_page_fits_a_desktop_and_a_phone(page):
    screenshot(page, "start")
    press(page, "Draw")
    wait_for(page, "Drew 12 pictures")
    paint_across(page)
    screenshot(page, "desktop")
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    screenshot(page, "phone")
    press(page, "Undo")
    page.locator("#easel").tap()
    assert canvas(page, "#hole")[8, 8, 3] == 255
    page.emulate_media(color_scheme="dark")
    screenshot(page, "phone-dark")
