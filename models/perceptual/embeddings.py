"""Networks that turn an image into one vector: DreamSim, CLIP and DINO."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.perceptual.backbone import imagenet_normalise, normalise
from stylevar.utils.errors import InputError, first_line, require

Embedder = Callable[[Tensor], Tensor]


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
    return lambda images: model.embed(_resize(images))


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
    )


def load_dino(source: str, device: torch.device) -> Embedder:
    """DINO's class token."""
    from transformers import AutoModel

    model = _from_pretrained(AutoModel, source).to(device)
    return lambda images: model(imagenet_normalise(_resize(images))).last_hidden_state[:, 0]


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
