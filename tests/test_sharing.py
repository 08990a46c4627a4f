"""Models as Hugging Face folders, on disk and on a mock of the hub."""

import hashlib
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from helpers import ROOT, failure, picture, run, serve, smoke
from huggingface_hub import ModelCard

from stylevar import InputError, Stylizer
from stylevar.utils.hub import is_hub_id

PAIR = picture(0), picture(1)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def painted(*args, **options):
    return Stylizer.from_pretrained(*args, **options)(*PAIR).tobytes()


@pytest.mark.parametrize(
    ("ckpt", "options"),
    [
        ("mini", {}),
        ("mini-sft", {"upscaler": "none"}),
        ("replica-sft", {"upscaler": ROOT / "ckpt/mini/upscaler.pth"}),
    ],
)
def test_a_saved_folder_paints_the_same_picture(ckpt, options, tmp_path):
    (stylizer := Stylizer.from_pretrained(ckpt, **options)).save_pretrained("saved")
    folder = shutil.move("saved", tmp_path / "moved")
    assert painted(folder) == stylizer(*PAIR).tobytes()
    assert {path.suffix for path in folder.iterdir()} == {".json", ".md", ".safetensors"}
    assert not any(str(ROOT).encode() in path.read_bytes() for path in folder.iterdir())
    card = ModelCard.load(folder / "README.md")
    assert card.data.library_name == "stylevar" and "non-commercial" in card.text
    assert re.findall("^## (.*)", card.text, re.M) == ["Use", "Base", "Training", "Terms"]


def test_an_adapters_folder_is_small_and_names_its_base(tmp_path):
    run("export", "--ckpt", "mini", "--out", "my-adapter-v1.0")
    run("export", "--ckpt", "my-adapter-v1.0", "--whole", "--out", "whole")
    sizes = [sum(p.stat().st_size for p in Path(f).iterdir()) for f in ("my-adapter-v1.0", "whole")]
    assert sizes[0] < 400_000 < 7_000_000 < sizes[1]
    assert "LoRA adapter of mini-sft" in (tmp_path / "my-adapter-v1.0/README.md").read_text()
    assert painted("my-adapter-v1.0") == painted("whole") == painted("mini")


def test_released_models_and_decoders_go_through_a_folder(released, networks):
    decoder = {"method": "adain", "encoder": networks / "adain_vgg_normalised.pth", "size": 32}
    for ckpt, options in ((released / "sft.pth", {}), (networks / "adain_decoder.pth", decoder)):
        (stylizer := Stylizer.from_pretrained(ckpt, **options)).save_pretrained(
            "saved", overwrite=True
        )
        assert painted("saved", **options) == stylizer(*PAIR).tobytes()
    with pytest.raises(InputError, match="no weights of its own"):
        Stylizer.from_pretrained(method="palette").save_pretrained("nothing")


def test_a_folder_is_replaced_only_on_request_and_keeps_an_edited_card(tiny, tmp_path):
    run("export", "--ckpt", tiny, "--out", "folder")
    assert "--overwrite" in failure("export", "--ckpt", "mini", "--out", "folder")
    (card := tmp_path / "folder/README.md").write_text("My own words")
    run("export", "--ckpt", "mini", "--out", "folder", "--overwrite")
    assert card.read_text() == "My own words" and painted("folder") == painted("mini")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "history.json"])
def test_a_damaged_folder_is_named(name, tiny, tmp_path):
    run("export", "--ckpt", tiny, "--out", "folder")
    (path := tmp_path / "folder" / name).write_bytes(path.read_bytes()[:-9] + b"1" * 9)
    with pytest.raises(InputError, match=r"^folder: "):
        Stylizer.from_pretrained("folder")


@pytest.mark.parametrize(
    "name",
    [
        "runs/sft",
        "rnus/sft",
        "exports/mine",
        "exprots/mine",
        "a/b.pth",
        "./a/b",
        "a/b/c",
        Path("a/b"),
    ],
    ids=str,
)
def test_a_mistyped_path_is_never_sent_to_the_hub(name, tmp_path, monkeypatch):
    (tmp_path / "exports").mkdir()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("sent"))
    with pytest.raises(InputError, match="no such file or folder"):
        Stylizer.from_pretrained(name)


def test_a_folder_that_resembles_a_publisher_does_not_hide_it(tmp_path):
    (tmp_path / "time").mkdir()
    assert is_hub_id("timm/vgg16.tv_in1k") and is_hub_id("hf://time/x") and not is_hub_id("tine/x")


def hub(repos, asked):
    """Answers as Hugging Face does, for folders given by repository and revision."""
    commit = lambda folder: hashlib.sha1(str(folder).encode()).hexdigest()  # noqa: E731
    repos |= {(repo, commit(folder)): folder for (repo, _), folder in repos.items()}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(path := unquote(urlsplit(self.path).path))
            found = re.fullmatch(r"/(?:api/models/)?([\w-]+/[\w-]+)(?:/(\w+)/(\w+)/?(.*))?", path)
            repo, kind, revision, name = found.groups() if found else [None] * 4
            if not (folder := repos.get((repo, revision or "main"))):
                return self.send_error(404)
            files = sorted(folder.iterdir())
            listing = [
                {"type": "file", "path": p.name, "size": p.stat().st_size, "oid": "0"}
                for p in files
            ]
            about = {
                "id": repo,
                "sha": commit(folder),
                "siblings": [{"rfilename": p.name} for p in files],
            }
            answer = json.dumps(listing if kind == "tree" else about).encode()
            body = (folder / name).read_bytes() if kind == "resolve" else answer
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit(folder))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

    return Hub


PAINT = """
import hashlib, sys
from stylevar import InputError, Stylizer
for call in sys.argv[1:]:
    try:
        picture = eval(f"Stylizer.from_pretrained({call})")("a.png", "b.png")
        print(hashlib.sha1(picture.tobytes()).hexdigest())
    except InputError as error:
        print(error)
"""


def test_an_installed_wheel_paints_a_saved_folder_and_finds_checkpoints(
    installed, released, tmp_path
):
    for image, name in zip(PAIR, ("a.png", "b.png"), strict=True):
        image.save(name)
    Stylizer.from_pretrained("mini").save_pretrained("saved")
    (tmp_path / "ckpt").mkdir()
    (tmp_path / "ckpt/StyleVAR_SFT.pth").symlink_to(released / "sft.pth")
    (tmp_path / "ckpt/vae_ch160v4096z32.pth").symlink_to(released / "vae_ch160v4096z32.pth")
    environment = os.environ | {"PYTHONPATH": str(installed)}
    del environment["STYLEVAR_CKPT_DIR"]
    code = PAINT + "print(sys.modules['stylevar.models'].__file__)"
    command = [sys.executable, "-c", code, "'saved'", "'sft'"]
    *found, place = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert found == [hashlib.sha1(painted(n)).hexdigest() for n in ("mini", released / "sft.pth")]
    assert Path(place).is_relative_to(installed)


def test_hub_ids_revisions_the_cache_and_offline_mode(tiny, triplets, tmp_path):
    def in_new_process(endpoint, offline, *argv):
        settings = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": offline, "NO_PROXY": "127.0.0.1"}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "hf"), "HF_HOME": str(tmp_path / "hf")}
        done = subprocess.run(
            [sys.executable, *argv], env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    for image, name in zip(PAIR, ("a.png", "b.png"), strict=True):
        image.save(name)
    run("export", "--ckpt", tiny, "--out", "one")
    run("export", "--ckpt", tiny, "--temperature", 0, "--out", "two")
    (tmp_path / "one/modeling.py").write_text("raise SystemExit")
    (tmp_path / "adapter").mkdir()
    repos = {
        ("someone/model", "main"): "one",
        ("someone/model", "v2"): "two",
        ("other/tuned", "main"): "adapter",
    }
    calls = [
        "'someone/model'",
        "'someone/model', revision='v2'",
        "'hf://someone/model@v2'",
        "'other/tuned'",
    ]
    with serve(hub({key: tmp_path / name for key, name in repos.items()}, asked := [])) as endpoint:
        grpo = smoke(
            "grpo", triplets, "run", "--ckpt", "someone/model", "--optim.lr", 0.1, "--max_steps", 2
        )
        export = ["export", "--ckpt", "run/latest.pth", "--out", "adapter"]
        both = f"from stylevar.cli import main; main({grpo}); main({export})"
        in_new_process(endpoint, "0", "-c", both)
        wanted = [
            hashlib.sha1(painted(n)).hexdigest() for n in ("one", "two", "two", "run/latest.pth")
        ]
        shutil.rmtree("hf")
        *found, missing = in_new_process(
            endpoint, "0", "-c", PAINT, *calls[::-1], "'someone/absent'"
        )
        assert found == wanted[::-1] and len(set(found)) == 3 and "cannot be downloaded" in missing
        assert not [path for path in asked if path.endswith(".py")]
        asked.clear()
        assert in_new_process(endpoint, "1", "-c", PAINT, *calls) == wanted and not asked
    assert ModelCard.load("adapter/README.md").data.base_model == "someone/model"
