"""The web page, as a user works it in headless Chromium."""

import contextlib
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import EXAMPLES, FAULTS, difference, failure, picture, serve
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from stylevar import Stylizer

STYLE = EXAMPLES / "style" / "cafe_terrace.jpg"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def weights(networks):
    """A server of weights. It has no decoder, and its ResNet stalls half way until released."""
    release, data = threading.Event(), (networks / "resnet18.pth").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/resnet18.pth":
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data[:20_000_000])
            release.wait(120)
            self.wfile.write(data[20_000_000:])

    with serve(Handler) as url:
        yield SimpleNamespace(url=url, release=release)
        release.set()


@pytest.fixture(scope="module")
def server(weights, tmp_path_factory):
    folder, scratch = tmp_path_factory.mktemp("ui"), tmp_path_factory.mktemp("scratch")
    homes = {
        "TMPDIR": scratch,
        "TORCH_HOME": folder,
        "STYLEVAR_CKPT_DIR": folder,
        "NO_PROXY": "127.0.0.1",
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", port, "--adain_decoder", f"{weights.url}/decoder.pth", "--size", 64]
    flags += ["--gatys.backbone", f"{weights.url}/resnet18.pth", "--gatys.steps", 10**6]
    command = [sys.executable, "-m", "stylevar", "ui", *map(str, flags)]
    environment = os.environ | {name: str(value) for name, value in homes.items()}
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        try:
            assert b"The page is at" in process.stdout.readline()
            own = psutil.Process(process.pid)
            listening = [tuple(c.laddr) for c in own.net_connections() if c.status == "LISTEN"]
            assert set(listening) == {("127.0.0.1", port)}
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}", port=port, process=own, scratch=scratch
            )
        finally:
            process.terminate()
    assert "Traceback" not in (folder / "errors").read_text()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@contextlib.contextmanager
def visit(browser, server, **device):
    page, faults = browser.new_page(**device), []
    page.route(
        lambda url: url.startswith("http") and not url.startswith(server.url),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    page.on("pageerror", faults.append)
    page.goto(server.url)
    pick_examples(page)
    yield page
    page.close()
    assert not faults


def pick_examples(page):
    page.get_by_alt_text("chelsea.jpg").click()
    page.get_by_alt_text(STYLE.name).click()


@pytest.fixture
def page(browser, server):
    with visit(browser, server) as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, role, path):
    page.locator(f"#{role} input").set_input_files(path)


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download")
    return Image.open(download.value.path()), download.value.suggested_filename


def test_the_last_request_wins_and_a_stale_picture_is_marked(page, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture(0, (2400, 1600)).save(photo := tmp_path / "my <b>photo.jpg", exif=exif)
    upload(page, "content", photo)
    for strength in ("-0.5", "1"):
        page.get_by_label("Strength").fill(strength)
        press(page, "Stylize")
    result, name = downloaded(page)
    assert result.size == (1600, 2400) and name.endswith(
        "photo__cafe_terrace_StyleVAR_strength1_seed0.png"
    )
    assert difference(result, Stylizer.from_pretrained("mini")(photo, STYLE, strength=1)) < 0.5
    expect(page.locator("#content span")).to_have_text(photo.name)
    expect(page.locator("#stale")).to_be_hidden()
    page.get_by_label("Seed").fill("4")
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#download")).to_be_disabled()
    page.locator("#history button").first.click()
    expect(page.get_by_label("Seed")).to_have_value("0")
    expect(page.locator("#download")).to_be_enabled()


def test_a_bad_file_is_named_and_leaves_nothing_to_download(page, tmp_path):
    expect(page.locator("#download")).to_be_disabled()
    upload(page, "content", FAULTS / "phone_folder/b.heic")
    press(page, "Stylize")
    assert downloaded(page)[0].size == Image.open(FAULTS / "phone_folder/b.heic").size
    for role, text, cause in [
        ("style", "", "The style image, x.jpg: the file is empty"),
        ("content", "text", "The photograph, x.jpg: not an image"),
    ]:
        (tmp_path / "x.jpg").write_text(text)
        upload(page, role, tmp_path / "x.jpg")
        press(page, "Stylize")
        expect(page.locator("#failure")).to_contain_text(cause)
        expect(page.locator("#download")).to_be_disabled()


def test_a_download_and_a_long_run_show_progress_and_block_nothing(page, browser, server, weights):
    page.get_by_label("Gatys").check()
    expect(page.get_by_label("Seed")).to_be_hidden()
    press(page, "Stylize")
    expect(page.locator("#status")).to_contain_text("20 MB so far")
    with visit(browser, server) as other:
        press(other, "Stylize")
        expect(other.locator("#download")).to_be_enabled()
    weights.release.set()
    expect(page.locator("#status")).to_contain_text("of 1000000")
    page.reload()
    pick_examples(page)
    page.get_by_label("Gatys").check()
    press(page, "Stylize")
    expect(page.locator("#status")).to_contain_text("of 1000000")  # so the abandoned run has ended
    press(page, "Stop")
    expect(page.locator("#status")).to_have_text("Stopped.")
    assert any(server.process.cpu_percent(0.5) < 5 for _ in range(40))


def test_missing_weights_get_a_lasting_plain_message(page):
    page.clock.install()
    page.get_by_label("AdaIN").check()
    press(page, "Stylize")
    expect(message := page.locator("#failure > p")).to_contain_text("StyleVAR works without")
    page.clock.fast_forward("10:00")
    assert message.is_visible() and "http" not in message.text_content()


def test_nothing_expires_and_the_server_keeps_nothing(page, server, tmp_path):
    page.clock.install()
    upload(page, "content", photo := shutil.copy(EXAMPLES / "content/coffee.jpg", tmp_path))
    press(page, "Stylize")
    first = downloaded(page)[0]
    os.remove(photo)  # noqa: PTH107
    page.clock.fast_forward("03:00:00")
    assert difference(downloaded(page)[0], first) == 0
    press(page, "Stylize")
    expect(page.locator("#history button")).to_have_count(2)
    assert not [path for path in server.scratch.rglob("*") if path.is_file()]


def test_a_swipe_on_the_result_scrolls_a_phone(browser, server):
    phone = {"viewport": {"width": 375, "height": 600}, "has_touch": True, "is_mobile": True}
    with visit(browser, server, **phone) as page:
        press(page, "Stylize")
        expect(page.locator("#download")).to_be_enabled()
        page.locator("#after").evaluate("image => image.scrollIntoView({block: 'end'})")
        start, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, y in [
            ("Start", 550),
            *(("Move", y) for y in range(530, 300, -20)),
            ("End", None),
        ]:
            points = [{"x": 190, "y": y}] if y else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
            time.sleep(0.02)
        expect(page.locator("#download")).to_be_in_viewport()
        assert (
            page.evaluate("scrollY") > start and page.evaluate("document.body.scrollWidth") <= 375
        )


def test_a_port_in_use_names_the_flag(server):
    assert "--port" in failure("ui", "--port", server.port)


def test_other_sites_are_refused(page, server):
    for header, status in (
        ({"Origin": "http://example.test"}, 403),
        ({"Host": "example.test"}, 400),
    ):
        assert page.request.get(f"{server.url}/about", headers=header).status == status
