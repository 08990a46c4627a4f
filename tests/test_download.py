"""Downloads, against a server on loopback."""

import functools
import hashlib
import http.server
import os
import subprocess
import sys

import pytest
from helpers import EXAMPLES, failure, run, serve

from stylevar import InputError
from stylevar.utils.pretrained import fetch_url, is_copy_of


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers as Hugging Face does. A file's contents are its path."""

    def do_HEAD(self):
        self.send_response(200 if "/Senfier-LiqiJing/StyleVAR/" in self.path else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.path.encode())


def download(endpoint, tmp_path, *names):
    hub = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-m", "stylevar", "download", *names]
    environment = os.environ | hub | {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_download_fetches_the_released_files(tmp_path):
    with serve(Hub) as endpoint:
        assert download(endpoint, tmp_path).returncode == 0
        refused = download(endpoint, tmp_path, "var")
    files = {path.name: path.read_text() for path in (tmp_path / "downloads").glob("*.pth")}
    assert files.keys() == {"vae_ch160v4096z32.pth", "StyleVAR_SFT.pth", "StyleVAR-GRPO.pth"}
    assert all(text.endswith(name) for name, text in files.items())
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    assert refused.stderr.splitlines()[-1].startswith("error: var_d20.pth: cannot be downloaded")
    assert refused.stderr.rstrip().endswith(f"save it as {tmp_path / 'downloads' / 'var_d20.pth'}")


def test_an_unreachable_hub_or_unknown_name_is_one_line():
    assert "vae_ch160v4096z32.pth: cannot be downloaded" in failure("download")
    assert "'nope'" in failure("download", "nope")


def test_the_default_is_grpo_once_downloaded(released, tmp_path, capsys):
    pair = ["--content", EXAMPLES / "content/coffee.jpg", "--style", EXAMPLES / "style/harvest.jpg"]
    command = ["stylize", *pair, "--out", tmp_path / "out.png"]
    assert "stylevar download grpo" in failure(*command, "--ckpt", "grpo")
    run(*command)
    assert "(mini)" in capsys.readouterr().out
    (downloads := tmp_path / "downloads").mkdir()
    (downloads / "StyleVAR-GRPO.pth").symlink_to(released / "sft.pth")
    (downloads / "vae_ch160v4096z32.pth").symlink_to(released / "vae_ch160v4096z32.pth")
    run(*command)
    assert "(grpo)" in capsys.readouterr().out


def test_urls_are_checked_against_their_digests(tmp_path):
    good = f"net-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    adain = "pytorch-AdaIN/releases/download/v0.0.0/decoder.pth"
    for name in (good, "net-0123abcd.pth", adain):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"weights")
    with serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        assert fetch_url(f"{url}/{good}").read_bytes() == b"weights"
        for name in ("net-0123abcd.pth", adain):
            with pytest.raises(InputError, match="invalid hash"):
                fetch_url(f"{url}/{name}")
    assert [path.name for path in (tmp_path / "torch/hub/checkpoints").iterdir()] == [good]
    assert is_copy_of(str(tmp_path / adain), f"{url}/{good}")
    assert not is_copy_of(str(tmp_path / good), f"{url}/{adain}")
