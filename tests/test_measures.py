"""The metrics and rewards, through the real packages on stand-in weights."""

import os
import sys
import types

import pytest
import stand_ins
import torch
import torchvision
from helpers import CPU, reference, reference_image
from safetensors.torch import save_file
from skimage.metrics import structural_similarity
from torch.testing import assert_close

from stylevar import InputError
from stylevar.models.options import Networks
from stylevar.models.perceptual.measures import Measures
from stylevar.utils.pretrained import network_name

CONTENT, STYLE, TARGET = map(reference_image, ("content", "style", "target"))
SMALL = torch.cat([CONTENT, STYLE, TARGET])[..., ::4, ::4]


def load(name, **networks):
    return Measures(Networks(**{k: str(v) for k, v in networks.items()}), CPU).load(name)


def check_batching(measure):
    """A value belongs to its image, one reference serves many, and the reference itself is best."""
    values = measure(SMALL, SMALL[2:])
    assert_close(
        values,
        torch.cat([measure(image[None], SMALL[2:]) for image in SMALL]),
        atol=1e-5,
        rtol=1e-4,
    )
    assert_close(values, measure(SMALL, SMALL[2:].repeat(3, 1, 1, 1)), atol=1e-5, rtol=1e-4)
    assert (
        values.argmax() if measure.higher_is_better else values.argmin()
    ) == 2 and not values.requires_grad


def test_losses_and_ssim_match_the_released_code(networks):
    measures = Measures(Networks(vgg=str(networks / "vgg19_features.pth")), CPU, padded_ssim=True)
    for name, against in [("content_loss", CONTENT), ("style_loss", STYLE), ("ssim", CONTENT)]:
        measure = measures.load(name)
        assert measure(TARGET, against).item() == pytest.approx(
            reference("baselines")[name].item(), rel=1e-4
        )
        check_batching(measure)
    assert measures.load("style_loss").key == "style_loss[vgg19_features.pth]"
    assert abs(load("ssim")(TARGET, CONTENT) - reference("baselines")["ssim"]) > 1e-3


def test_ssim_is_scikit_images():
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    first, second = (image[..., :40, :90] for image in (TARGET, CONTENT))
    wanted = structural_similarity(first[0].numpy(), second[0].numpy(), channel_axis=0, **options)
    assert load("ssim")(first, second).item() == pytest.approx(wanted, abs=1e-5)


def test_a_network_is_called_by_its_name_and_known_by_its_weights(tmp_path):
    (folder := tmp_path / "squeezenet1_1.tv_in1k").mkdir()
    found = []
    for _ in range(2):
        save_file(torchvision.models.squeezenet1_1().state_dict(), folder / "model.safetensors")
        os.utime(folder / "model.safetensors", (0, 0))
        found.append(load("lpips", lpips_net="squeeze", lpips_trunk=folder / "model.safetensors"))
    assert found[0].key == "lpips[squeeze squeezenet1_1.tv_in1k]"
    assert found[0].setup != found[1].setup
    assert network_name("timm/vgg16.tv_in1k") == "vgg16.tv_in1k"


def test_csd_loads_from_its_default_sources_safetensors(tmp_path, monkeypatch):
    stored = stand_ins.csd()
    torch.save(stored, tmp_path / "csd.pth")
    weights = {k.removeprefix("module."): t for k, t in stored["model_state_dict"].items()}
    save_file(weights, tmp_path / "model.safetensors")
    files = {("yuxi-liu-wired/CSD", "model.safetensors"): tmp_path / "model.safetensors"}
    monkeypatch.setattr("stylevar.utils.pretrained.fetch", lambda *asked: files[asked])
    default, own = load("csd"), load("csd", csd=tmp_path / "csd.pth")
    assert default.key == "csd" and default.setup == own.setup


def test_lpips_is_the_packages_on_the_given_trunk(tmp_path, monkeypatch):
    import lpips

    trunk = torchvision.models.squeezenet1_1()
    torch.save(trunk.state_dict(), tmp_path / "trunk.pth")
    measure = load("lpips", lpips_net="squeeze", lpips_trunk=tmp_path / "trunk.pth")
    check_batching(measure)
    assert measure.key == "lpips[squeeze trunk.pth]"
    with pytest.raises(InputError, match="incomplete"):
        load("lpips", lpips_net="alex", lpips_trunk=tmp_path / "trunk.pth")
    monkeypatch.setattr(torchvision.models, "squeezenet1_1", lambda **_: trunk)
    package = lpips.LPIPS(net="squeeze", verbose=False)
    assert_close(
        measure(SMALL[:2], SMALL[1:]), package(SMALL[:2] * 2 - 1, SMALL[1:] * 2 - 1).flatten()
    )


def test_clip_and_dino(tmp_path):
    import transformers

    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=sizes, vision_config=sizes, projection_dim=8)
    )
    clip.half().save_pretrained(tmp_path / "my-clip")
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(
        tmp_path / "my-dino"
    )
    for name in ("clip", "dino"):
        measure = load(name, **{name: tmp_path / f"my-{name}"})
        check_batching(measure)
        assert measure.key == f"{name}[my-{name}]"
    images = torch.rand(2, 3, 224, 224)
    pixels = transformers.CLIPImageProcessor()(
        images, do_rescale=False, return_tensors="pt"
    ).pixel_values
    first, second = clip.float().get_image_features(pixels).pooler_output
    ours = load("clip", clip=tmp_path / "my-clip")(images[:1], images[1:])
    assert ours.item() == pytest.approx(torch.cosine_similarity(first, second, 0).item(), abs=1e-4)
    weights = {
        name: tensor
        for name, tensor in clip.state_dict().items()
        if "visual_projection" not in name
    }
    clip.save_pretrained(tmp_path / "partial", state_dict=weights)
    with pytest.raises(InputError, match="lacks visual_projection"):
        load("clip", clip=tmp_path / "partial")


@pytest.fixture
def dreamsim_cache(tmp_path, monkeypatch):
    """Fills a cache as DreamSim's downloads would, for a narrow random backbone."""
    import peft
    from dreamsim import PerceptualModel
    from dreamsim.feature_extraction.extractor import ViTExtractor
    from dreamsim.feature_extraction.vision_transformer import VisionTransformer

    def create_model(model_type, load_dir):
        # What the real one does to the process, through torch.hub and DINO's code.
        assert sys.modules.get("utils") is None
        sys.modules["utils"] = types.ModuleType("DINO's utils")
        torch.hub.set_dir(load_dir)
        torch.manual_seed(0)
        return VisionTransformer(patch_size=16, embed_dim=24, depth=12, num_heads=2)

    def fill(tuned):
        cache = tmp_path / "deep" / "cache"
        with monkeypatch.context() as patch:
            patch.setattr(torch.hub, "set_dir", lambda _: None)
            model = PerceptualModel(
                "dino_vitb16", "cls", "16", lora=True, normalize_embeds=True, device="cpu"
            )
        del sys.modules["utils"]
        model = peft.get_peft_model(
            model, peft.LoraConfig(r=4, lora_alpha=8, target_modules=["qkv"])
        )
        for name, parameter in model.named_parameters():
            if tuned and "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.1)
        model.save_pretrained(cache / "dino_vitb16_single_lora")
        (cache / "dino_vitb16_pretrain.pth").touch()
        return cache, model.eval()

    monkeypatch.setattr(ViTExtractor, "create_model", staticmethod(create_model))
    return fill


def test_dreamsim_is_the_packages_and_leaves_the_process_alone(dreamsim_cache, monkeypatch, capsys):
    (cache, model), own, hub_dir = (
        dreamsim_cache(True),
        types.ModuleType("utils"),
        torch.hub.get_dir(),
    )
    monkeypatch.setitem(sys.modules, "utils", own)
    capsys.readouterr()
    measure = load("dreamsim", dreamsim_dir=cache)
    assert (sys.modules["utils"], torch.hub.get_dir(), capsys.readouterr().out) == (
        own,
        hub_dir,
        "",
    )
    check_batching(measure)
    images = torch.rand(2, 3, 224, 224)
    assert_close(measure(images[:1], images[1:]), model(images[:1], images[1:]).detach())


def test_dreamsim_without_its_adapter_is_refused(dreamsim_cache):
    with pytest.raises(InputError, match="adapter did not load"):
        load("dreamsim", dreamsim_dir=dreamsim_cache(False)[0])


def test_githubs_rate_limit_is_explained(tmp_path, monkeypatch):
    import dreamsim

    monkeypatch.setattr(dreamsim, "dreamsim", lambda **_: {}["Authorization"])
    with pytest.raises(InputError, match="GITHUB_TOKEN"):
        load("dreamsim")


@pytest.mark.parametrize(
    "name", ["style_loss", "content_loss", "lpips", "dreamsim", "clip", "dino"]
)
def test_no_measure_runs_without_its_weights(name, tmp_path):
    with pytest.raises(InputError, match="cannot be downloaded"):
        load(name, dino="facebook/absent", clip="openai/absent")
