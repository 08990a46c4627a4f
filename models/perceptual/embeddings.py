"""Networks that turn an image into one vector: DreamSim, CLIP, DINO and CSD."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.perceptual.backbone import imagenet_normalise, normalise
from stylevar.utils.checkpoint import assign_weights, bare_weights, read_file
from stylevar.utils.errors import InputError, first_line, naming, require
from stylevar.utils.pretrained import find_weights

Embedder = tuple[Callable[[Tensor], Tensor], nn.Module]  # the function, and its network


def load_dreamsim(cache: Path, device: torch.device) -> Embedder:
    """DreamSim's DINO ViT-B/16 branch, which the paper uses. It downloads into `cache`."""
    from dreamsim import dreamsim

    cache = cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    try:
        with _contained():
            model, _ = dreamsim(
                pretrained=True,
                device=str(device),
                cache_dir=str(cache),
                dreamsim_type="dino_vitb16",
            )
    except Exception as error:  # it runs torch.hub, peft and DINO's own code
        limited = isinstance(error, KeyError) and "Authorization" in str(error)
        cause = "GitHub refused the request; set GITHUB_TOKEN" if limited else first_line(error)
        raise InputError(
            f"DreamSim cannot be downloaded to or loaded from {cache}: {cause}"
        ) from error
    # peft only warns when an adapter's keys do not match, which would leave plain DINO.
    tuned = any("lora_B" in name and bool(p.any()) for name, p in model.named_parameters())
    require(tuned, f"{cache}: DreamSim's adapter did not load; delete the folder to fetch it again")
    return lambda images: model.embed(_resize(images)), model


@contextmanager
def _contained() -> Iterator[None]:
    """Undo what loading DreamSim does to the process.

    It moves PyTorch's download folder, prints to stdout, and runs DINO's code, which imports
    modules by common top-level names.
    """
    names, hub_dir = ("utils", "vision_transformer"), torch.hub.get_dir()
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Already found a `peft_config`")
            yield
    finally:
        torch.hub.set_dir(hub_dir)
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)


def load_clip(source: str, device: torch.device) -> Embedder:
    """CLIP's projected image embedding."""
    from transformers import CLIPModel
    from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    model = _from_pretrained(CLIPModel, source)
    vision, projection = model.vision_model.to(device), model.visual_projection.to(device)
    size = model.config.vision_config.image_size
    return lambda images: projection(
        vision(normalise(_resize(images, size), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)).pooler_output
    ), nn.ModuleList([vision, projection])


def load_dino(source: str, device: torch.device) -> Embedder:
    """DINO's tokens: the class token, and then those of the patches."""
    from transformers import AutoModel

    model = _from_pretrained(AutoModel, source).to(device)
    return lambda images: model(imagenet_normalise(_resize(images))).last_hidden_state, model


def load_csd(source: str, device: torch.device) -> Embedder:
    """The style embedding of Contrastive Style Descriptors (Somepalli et al., 2024): a CLIP ViT."""
    from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD
    from open_clip.transformer import QuickGELU, VisionTransformer

    weights = bare_weights(read_file(path := find_weights(source)))
    with naming(path):
        require({"backbone.conv1.weight", "last_layer_style"} <= weights.keys(), "is not CSD")
        own = {k.removeprefix("backbone."): t for k, t in weights.items() if "backbone." in k}
        own["proj"] = weights["last_layer_style"]
        width, _, patch, _ = own["conv1.weight"].shape
        layers = sum(name.endswith("ln_1.weight") for name in own)
        with torch.device("meta"):
            sizes = (224, patch, width, layers, width // 64, 4.0)
            model = VisionTransformer(*sizes, output_dim=own["proj"].shape[1], act_layer=QuickGELU)
        assign_weights(model, own)
    model.to(device, torch.float32).eval()
    return lambda images: model(
        normalise(smoothly_resize(images), OPENAI_DATASET_MEAN, OPENAI_DATASET_STD)
    ), model


def smoothly_resize(images: Tensor) -> Tensor:
    """Bicubic to 224 px, with antialiasing, as Pillow resizes."""
    return F.interpolate(images, 224, mode="bicubic", antialias=True).clamp(0, 1)


def _from_pretrained(kind: Any, source: str) -> Any:
    try:
        model, report = kind.from_pretrained(source, output_loading_info=True)
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise InputError(
            f"{source}: cannot be downloaded or loaded: {first_line(error)}"
        ) from error
    # transformers fills what is missing at random. The first DINO's pooler is never used.
    missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
    require(not missing, f"{source}: incomplete: lacks {', '.join(missing[:2])}")
    return model.float().eval().requires_grad_(False)


def _resize(images: Tensor, size: int = 224) -> Tensor:
    """Bilinear without antialiasing, as the paper's code resizes for these networks."""
    return F.interpolate(images, size, mode="bilinear")
