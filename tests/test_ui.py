"""The web page of an installed copy, as a user works it in headless Chromium."""

import contextlib
import http.server
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import EXAMPLES, FAULTS, difference, failure, picture, run, serve
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from stylevar import Stylizer
from stylevar.models import sampling
from stylevar.models.options import ModelOptions
from stylevar.settings import Settings
from stylevar.ui.runs import Run
from stylevar.ui.studio import Choice, Studio, Upload

PHOTO, STYLE = EXAMPLES / "content/chelsea.jpg", EXAMPLES / "style/cafe_terrace.jpg"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 375, "height": 600}, "has_touch": True, "is_mobile": True},
}
at_both_widths = pytest.mark.parametrize("page", DEVICES, indirect=True)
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
            with contextlib.suppress(ConnectionError):
                self.wfile.write(data[:20_000_000])
                release.wait(120)
                self.wfile.write(data[20_000_000:])

    with serve(Handler) as url:
        yield SimpleNamespace(url=url, release=release)
        release.set()


@pytest.fixture(scope="module")
def server(installed, weights, tmp_path_factory):
    folder, scratch = tmp_path_factory.mktemp("ui"), tmp_path_factory.mktemp("scratch")
    settings = {"TMPDIR": scratch, "TORCH_HOME": folder, "STYLEVAR_CKPT_DIR": folder}
    settings |= {"PYTHONPATH": installed, "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": 1}
    settings |= {"HF_HUB_CACHE": folder}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", port, "--adain_decoder", f"{weights.url}/decoder.pth", "--size", 64]
    flags += ["--gatys.backbone", f"{weights.url}/resnet18.pth", "--gatys.steps", 10**6]
    command = [sys.executable, "-m", "stylevar", "ui", *map(str, flags)]
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        try:
            assert b"The page is at" in process.stdout.readline()
            own = psutil.Process(process.pid)
            listening = [tuple(c.laddr) for c in own.net_connections() if c.status == "LISTEN"]
            assert set(listening) == {("127.0.0.1", port)}
            url = f"http://127.0.0.1:{port}"
            yield SimpleNamespace(url=url, port=port, process=own, scratch=scratch, home=folder)
        finally:
            process.terminate()
    assert "Traceback" not in (folder / "errors").read_text()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, server, request):
    page, faults = browser.new_page(**DEVICES[getattr(request, "param", "desktop")]), []
    page.route(
        lambda url: url.startswith("http") and not url.startswith(server.url),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: dialog.accept())
    page.sent = []
    page.on("request", lambda request: request.url.endswith("/paint") and page.sent.append(request))
    page.goto(server.url)
    pick(page, "content", PHOTO.name)
    pick(page, "style", STYLE.name)
    yield page
    page.close()
    assert not faults


def pick(page, role, name):
    page.locator(f"#{role}").get_by_alt_text(name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, role, path):
    page.locator(f"#{role} input").set_input_files(path)


def more(page):
    page.locator("#more").evaluate("details => details.open = true")


def use(page, method):
    more(page)
    page.get_by_label("Method").select_option(label=method)


def has_results(page, count):
    expect(page.locator("#history button")).to_have_count(count)


def saved(page, button="Download"):
    with page.expect_download() as download:
        press(page, button)
    return download.value


def downloaded(page):
    return Image.open(saved(page).path())


def by_its_command(page, *inputs):
    """The picture that the shown command makes, in the working directory."""
    for path in inputs:
        shutil.copy(path, path.name)
    words = shlex.split(page.locator("#again pre").text_content())
    run(*words[1:])
    return Image.open(words[-1])


@at_both_widths
def test_the_new_controls_give_the_commands_pixels(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    more(page)
    page.get_by_label("Stroke size").fill("2")
    page.get_by_label("Seed").fill("3")
    pick(page, "second", "alice.jpg")
    page.get_by_label("Second style's share").fill("30")
    page.get_by_label("Brush a mask").check()
    (canvas := page.locator("#easel canvas")).scroll_into_view_if_needed()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 5, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, middle, steps=3)
    page.mouse.up()
    expect(page.locator("#mask span")).to_have_text("mask.png")
    press(page, "Stylize")
    result = downloaded(page)
    page.get_by_text("The command that makes it again").click()
    saved(page, "Save the mask").save_as("mask.png")
    assert difference(result, by_its_command(page, PHOTO, STYLE, EXAMPLES / "style/alice.jpg")) == 0
    for flag in ("--stroke_size 2", "--style_weights 70 30", "--mask mask.png", "--seed 3"):
        expect(page.locator("#again pre")).to_contain_text(flag)
    left, right = (0, 140, 200, 160), (300, 0, 451, 300)
    changes = [difference(result.crop(b), Image.open(PHOTO).crop(b)) for b in (left, right)]
    assert changes[0] > 10 and changes[1] == 0

    page.locator("#second .remove").click()
    Image.linear_gradient("L").resize(result.size).save(mask := tmp_path / "-my 'mask'.png")
    upload(page, "mask", mask)
    use(page, "StyleVAR (replica)")
    expect(page.get_by_label("Stroke size")).to_be_hidden()
    press(page, "Stylize")
    has_results(page, 2)
    assert difference(downloaded(page), by_its_command(page)) == 0
    expect(page.locator("#again pre")).to_contain_text("--ckpt replica")
    assert page.evaluate("document.body.scrollWidth") <= page.viewport_size["width"]


def test_the_bundled_decoders_are_offered_and_ask_only_for_their_encoder(page):
    use(page, "EFDM (bundled)")
    use(page, "AdaIN (bundled)")
    press(page, "Stylize")
    expect(page.locator("#failure details")).to_contain_text("from timm/vgg16.tv_in1k")


@at_both_widths
def test_a_new_painting_or_an_error_comes_into_view_and_an_error_goes(page):
    expect(page.get_by_label("Method")).to_be_hidden()
    page.get_by_label("Strength").fill("7")
    press(page, "Stylize")
    expect(page.locator("#failure")).to_be_in_viewport()
    page.get_by_label("Strength").fill("0")
    expect(page.locator("#failure")).to_be_hidden()
    page.get_by_role("button", name="Stylize", exact=True).dblclick()
    expect(page.locator("#after")).to_be_in_viewport(ratio=0.9)
    assert len(page.sent) == 1
    page.get_by_label("Compare").fill("100")
    page.get_by_label("Strength").fill("0.5")
    press(page, "Stylize")
    has_results(page, 2)
    expect(page.get_by_label("Compare")).to_have_value("0")
    expect(page.locator("#before")).to_have_css("clip-path", "inset(0px 100% 0px 0px)")
    expect(page.locator("#after")).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#history button").first).to_contain_text("chelsea + cafe_terrace")


def test_the_last_request_shows_and_only_a_changed_control_marks_it(page, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture(0, (1200, 800)).save(photo := tmp_path / "my <b>photo.jpg", exif=exif)
    upload(page, "content", photo)
    for strength in ("-0.5", "1"):
        page.get_by_label("Strength").fill(strength)
        press(page, "Stylize")
    has_results(page, 2)
    result = Image.open((download := saved(page)).path())
    assert download.suggested_filename.endswith("photo__cafe_terrace_StyleVARmini_strength1.png")
    assert difference(result, Stylizer.from_pretrained("mini")(photo, STYLE, strength=1)) < 0.5
    assert result.size == (800, 1200)
    expect(page.locator("#content span")).to_have_text(photo.name)
    upload(page, "content", photo)
    pick(page, "style", STYLE.name)
    expect(page.locator("#download")).to_be_enabled()
    expect(page.locator("#stale")).to_be_hidden()
    more(page)
    page.get_by_label("Seed").fill("4")
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#download")).to_be_disabled()
    page.locator("#history button").first.click()
    expect(page.get_by_label("Seed")).to_have_value("0")
    expect(page.locator("#download")).to_be_enabled()


def test_a_held_key_gives_one_result_and_results_outlast_a_reload(page, server, tmp_path):
    upload(page, "content", photo := shutil.copy(FAULTS / "scene.png", tmp_path))
    press(page, "Stylize")
    has_results(page, 1)
    os.remove(photo)  # noqa: PTH107
    page.get_by_label("Less or more style").focus()
    for pause in (0.6, 0.05, 0.05, 0.05):  # a key waits before it repeats
        page.keyboard.down("ArrowRight")
        page.wait_for_timeout(1000 * pause)
    page.keyboard.up("ArrowRight")
    has_results(page, 2)
    before = downloaded(page)
    assert len(page.sent) == 2
    page.reload()
    has_results(page, 2)
    expect(page.get_by_label("Strength")).to_have_value("0.2")
    assert difference(downloaded(page), before) == 0
    page.get_by_label("Strength").fill("0.3")
    press(page, "Stylize")
    has_results(page, 3)
    assert not [path for path in server.scratch.rglob("*") if path.is_file()]
    press(page, "Clear all")
    has_results(page, 0)
    assert page.evaluate("import('/static/storage.js').then(storage => storage.stored())") == []
    expect(page.locator("#content .drop img")).to_be_hidden()


def test_notes_show_beside_a_result_and_transparency_is_kept(page, tmp_path):
    cut_out = picture(0).convert("RGBA")
    cut_out.paste(0, (0, 0, 20, 20))
    cut_out.save(tmp_path / "cut.png")
    upload(page, "content", tmp_path / "cut.png")
    upload(page, "style", FAULTS / "four_frames.gif")
    press(page, "Stylize")
    expect(page.locator("#notes")).to_contain_text("four_frames.gif: has several frames")
    corner = """async image => {
        await image.decode();
        const pen = new OffscreenCanvas(1, 1).getContext('2d');
        pen.drawImage(image, 0, 0);
        return [pen.getImageData(0, 0, 1, 1).data[3], getComputedStyle(image).backgroundImage];
    }"""
    opacity, background = page.locator("#after").evaluate(corner)
    assert opacity == 0 and "gradient" in background


def test_a_bad_file_is_named_and_leaves_nothing_to_download(page, tmp_path):
    expect(page.locator("#download")).to_be_disabled()
    upload(page, "content", FAULTS / "phone_folder/b.heic")
    press(page, "Stylize")
    assert downloaded(page).size == Image.open(FAULTS / "phone_folder/b.heic").size
    for role, text, cause in [
        ("style", "", "The style image, x.jpg: the file is empty"),
        ("content", "text", "The photograph, x.jpg: not an image"),
    ]:
        (tmp_path / "x.jpg").write_text(text)
        upload(page, role, tmp_path / "x.jpg")
        press(page, "Stylize")
        expect(page.locator("#failure")).to_contain_text(cause)
        expect(page.locator("#download")).to_be_disabled()


def test_a_download_and_a_long_run_block_nothing_and_end_only_with_stop(page, server, weights):
    use(page, "Gatys")
    expect(page.get_by_label("Seed")).to_be_hidden()
    press(page, "Stylize")
    expect(status := page.locator("#status")).to_contain_text("20 MB so far")
    use(page, "StyleVAR (mini)")
    press(page, "Stylize")
    has_results(page, 1)
    expect(status).to_contain_text("20 MB so far")
    press(page, "Stop")
    expect(page.locator("#stylize")).to_be_focused()
    assert any(time.sleep(0.1) or not list(server.home.rglob("*.partial")) for _ in range(100))
    weights.release.set()
    use(page, "Gatys")
    press(page, "Stylize")
    expect(status).to_contain_text("of 1000000")
    page.locator("#history button").click()
    page.get_by_label("Strength").fill("9")
    page.keyboard.press("Enter")
    expect(page.locator("#failure")).to_contain_text("Strength must be")
    expect(status).not_to_have_text(status.text_content())
    expect(status).to_contain_text("of 1000000")
    page.reload()
    use(page, "Gatys")
    press(page, "Stylize")
    expect(status).to_contain_text("of 1000000")  # so the abandoned run has ended
    press(page, "Stop")
    expect(status).to_have_text("Stopped.")
    assert any(server.process.cpu_percent(0.5) < 5 for _ in range(40))


def test_a_stopped_stylevar_run_ends_at_the_next_scale(monkeypatch):
    studio, work, scales = (
        Studio(ModelOptions(), {"stylevar": Choice("", "stylevar", "mini")}),
        Run(),
        [],
    )

    def stop_at_the_third(*args, real=sampling.pick):
        scales.append(1)
        work.stopped = len(scales) == 3
        return real(*args)

    monkeypatch.setattr(sampling, "pick", stop_at_the_third)
    uploads = {role: Upload(role, "a.jpg", PHOTO.read_bytes()) for role in ("content", "style")}
    *_, last = work.events(lambda run: studio.paint("stylevar", uploads, 0, Settings(), run))
    assert last == {"error": "Stopped."} and len(scales) == 3


def test_missing_weights_get_a_lasting_plain_message(page):
    page.clock.install()
    use(page, "AdaIN")
    press(page, "Stylize")
    expect(message := page.locator("#failure > p")).to_contain_text("StyleVAR works without")
    page.clock.fast_forward("10:00")
    assert message.is_visible() and not any(
        word in message.text_content() for word in ("http", "--")
    )


@pytest.mark.parametrize("page", ["phone"], indirect=True)
def test_a_swipe_on_the_result_scrolls_a_phone(page):
    press(page, "Stylize")
    expect(page.locator("#after")).to_be_in_viewport(ratio=0.9)
    page.locator("#after").evaluate("image => image.scrollIntoView({block: 'end'})")
    start, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in [("Start", 550), *(("Move", y) for y in range(530, 300, -20)), ("End", None)]:
        points = [{"x": 190, "y": y}] if y else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        time.sleep(0.02)
    expect(page.locator("#download")).to_be_in_viewport()
    assert page.evaluate("scrollY") > start


def test_a_port_in_use_names_the_flag(server):
    assert "--port" in failure("ui", "--port", server.port)


def test_other_sites_are_refused(page, server):
    for header, status in (
        ({"Origin": "http://example.test"}, 403),
        ({"Host": "example.test"}, 400),
    ):
        assert page.request.get(f"{server.url}/about", headers=header).status == status
