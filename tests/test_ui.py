"""The web page, in headless Chromium where one is installed."""

import os
import shutil
import socket
import subprocess
import sys
import time

import gradio
import psutil
import pytest
from helpers import EXAMPLES, difference, picture
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from stylevar import Stylizer
from stylevar.ui import Studio, UIConfig

STYLE = EXAMPLES / "style" / "cafe_terrace.jpg"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def test_errors_reach_the_page_as_text(tmp_path):
    studio, name = Studio(UIConfig(), tmp_path), tmp_path / "<b>.png"
    name.write_text("not a picture")
    for content, method, cause in [
        (None, "stylevar", "Add a photograph"),
        (name, "stylevar", "&lt;b&gt;.png"),
        (STYLE, "adain", "cannot be downloaded"),
    ]:
        with pytest.raises(gradio.Error, match=cause):
            studio.paint(content, STYLE, method, 0, 0, False)


@pytest.fixture
def server(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, "-m", "stylevar", "ui", "--port", str(port)], cwd=tmp_path, env=environment
    ) as process:
        try:
            for _ in range(600):
                if listening := [
                    c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
                ]:
                    break
                time.sleep(0.2)
            assert [tuple(connection.laddr) for connection in listening] == [("127.0.0.1", port)]
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
    assert not list(tmp_path.glob("stylevar-*"))  # the uploads went with the server


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_a_user_uploads_picks_an_example_and_downloads(server, tmp_path):
    exif, elsewhere = Image.Exif(), []
    exif[274] = 6
    picture(0, (90, 60)).save(tmp_path / "my photo.jpg", exif=exif)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        ).new_page()
        page.route(
            lambda url: url.startswith("http") and not url.startswith(server),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto(server)
        page.locator("#content input[type=file]").set_input_files(tmp_path / "my photo.jpg")
        page.locator("#style-examples button").first.click()
        for role in ("content", "style"):
            expect(page.locator(f"#{role} img")).to_be_visible(timeout=30_000)
        page.get_by_label("number input for Strength").fill("-0.5")
        page.get_by_role("button", name="Stylize").click()
        expect(page.get_by_label("Made with")).to_have_value("StyleVAR (mini)", timeout=60_000)
        with page.expect_download() as download:
            page.get_by_text("Download", exact=True).click()
        download.value.save_as(tmp_path / "result.png")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
    expected = Stylizer.from_pretrained()(tmp_path / "my photo.jpg", STYLE, strength=-0.5)
    assert (
        expected.size == (60, 90)
        and difference(Image.open(tmp_path / "result.png"), expected) < 0.5
    )
    assert not elsewhere
