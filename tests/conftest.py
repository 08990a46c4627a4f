import shutil
import subprocess
import sys

import huggingface_hub.constants
import pytest
import torch
import torchvision
from helpers import ROOT, make_triplets, picture, reference_weights, save_tiny_model

from stylevar.utils.errors import log_once


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The index of images is the tests' own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_downloads(tmp_path, monkeypatch):
    """No test may reach a server that it did not start, or see what the developer has cached."""
    download = torch.hub.download_url_to_file

    def loopback_only(url, *args, **kwargs):
        if not url.startswith("http://127.0.0.1:"):
            raise OSError("the tests are offline")
        download(url, *args, **kwargs)

    log_once.cache_clear()
    monkeypatch.setattr(torch.hub, "download_url_to_file", loopback_only)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(torch.hub, "_hub_dir", None)  # loading DreamSim pins it
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("STYLEVAR_CKPT_DIR", str(tmp_path / "downloads"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder into which the project's wheel is installed. As PYTHONPATH it hides the checkout."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in ("app", "ckpt", "configs", "data/examples", "eval", "models", "train", "utils"):
        downloads = shutil.ignore_patterns("StyleVAR*", "va[er]_*", "dreamsim", "__pycache__")
        shutil.copytree(ROOT / name, source / name, ignore=downloads)
    for name in ("pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", target, source]
    subprocess.run(command, check=True, capture_output=True)
    return target


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with a depth-2 model and a narrow VQ-VAE, in the released layout."""
    folder = tmp_path_factory.mktemp("released")
    torch.save(reference_weights("stylevar_d2"), folder / "sft.pth")
    torch.save(reference_weights("vae_ch32"), folder / "vae_ch160v4096z32.pth")
    return folder


@pytest.fixture(scope="session")
def triplets(tmp_path_factory):
    return make_triplets(tmp_path_factory.mktemp("triplets"), 40)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A 16 px model in this project's format."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "tiny.pth")


@pytest.fixture(scope="session")
def unpaired(tmp_path_factory):
    """A folder of contents and a folder of styles."""
    root = tmp_path_factory.mktemp("unpaired")
    for offset, name in enumerate(("photos", "paintings")):
        (root / name).mkdir()
        for index in range(30):
            picture(2 * index + offset).save(root / name / f"{name}-{index}.png")
    return [root / "photos", root / "paintings"]


@pytest.fixture(scope="session")
def networks(tmp_path_factory):
    """Stand-in weights for the pretrained networks, in their published layouts."""
    folder = tmp_path_factory.mktemp("networks")
    for layout in ("adain_decoder", "adain_vgg_normalised", "vgg19_features"):
        torch.save(reference_weights(layout), folder / f"{layout}.pth")
    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18().state_dict(), folder / "resnet18.pth")
    return folder


@pytest.fixture(scope="session")
def stand_in_metrics(networks):
    """Flags for a quick evaluation of two pairs with the default metrics of unpaired data."""
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(networks / "dino")
    flags = ["--networks.dino", networks / "dino", "--networks.gram", networks / "resnet18.pth"]
    return [*flags, "--num", 2, "--size", 64]
