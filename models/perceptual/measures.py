"""Comparisons of images with reference images, defined once for metrics and rewards."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.options import VGG19, Networks
from stylevar.models.perceptual import embeddings
from stylevar.models.perceptual.backbone import Backbone, gram, load_backbone, squared_error
from stylevar.utils.checkpoint import check_layout, read_file
from stylevar.utils.errors import naming
from stylevar.utils.hub import find_weights, is_copy_of

MeasureName = Literal[
    "style_loss", "content_loss", "lpips", "ssim", "dreamsim", "clip", "dino", "l1"
]
MEASURE_NAMES: tuple[MeasureName, ...] = get_args(MeasureName)

_LPIPS_TRUNKS = {
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "squeeze": "https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth",
}


@dataclass(frozen=True)
class Measure:
    """Compares N images with N references, or all with one, in float32: (N,)."""

    name: str
    title: str
    compare: Callable[[Tensor, Tensor], Tensor]
    higher_is_better: bool = False
    against: Literal["target", "content", "style"] = "target"
    substitute: str = ""  # the network, if it is not the one that the name implies

    @property
    def key(self) -> str:
        """The name under which values are reported. It never hides a substitute."""
        return f"{self.name}[{self.substitute}]" if self.substitute else self.name

    @torch.no_grad()
    def __call__(self, images: Tensor, references: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return self.compare(images, references)


class Measures:
    """Loads measures by name. One whose weights cannot be had raises `InputError`."""

    def __init__(self, networks: Networks, device: torch.device, padded_ssim: bool = False) -> None:
        self.networks, self.device, self.padded_ssim = networks, device, padded_ssim

    def load(self, name: MeasureName) -> Measure:
        return getattr(self, f"_{name}")()

    @cached_property
    def _vgg(self) -> tuple[Backbone, str]:
        source = self.networks.vgg
        backbone = load_backbone(source).to(self.device)
        return backbone, "" if is_copy_of(source, VGG19) else Path(source).name

    def _style_loss(self) -> Measure:
        """The mean squared difference of Gram matrices, summed over five layers."""
        backbone, substitute = self._vgg

        def compare(*both: Tensor) -> Tensor:
            ours, theirs = (map(gram, backbone(images, backbone.layers.style)) for images in both)
            return torch.stack(list(map(squared_error, ours, theirs))).sum(0)

        return Measure("style_loss", "Style loss", compare, False, "style", substitute)

    def _content_loss(self) -> Measure:
        """The mean squared difference of one deep layer's maps."""
        backbone, substitute = self._vgg

        def compare(*both: Tensor) -> Tensor:
            return squared_error(*(backbone(x, [backbone.layers.content])[0] for x in both))

        return Measure("content_loss", "Content loss", compare, False, "content", substitute)

    def _lpips(self) -> Measure:
        import lpips

        net = self.networks.lpips_net
        source = self.networks.lpips_trunk or _LPIPS_TRUNKS[net]
        path = find_weights(source)
        with warnings.catch_warnings(action="ignore"):  # its calls to torchvision are deprecated
            model = lpips.LPIPS(net=net, pnet_rand=True, verbose=False)
        # The package cuts torchvision's `features` into slices but keeps their numbers.
        own = {f"features.{k.split('.', 1)[1]}": t for k, t in model.net.state_dict().items()}
        trunk = {k: t for k, t in read_file(path).items() if k.startswith("features.")}
        with naming(path):
            check_layout(trunk, own)
        for name, tensor in own.items():
            tensor.copy_(trunk[name])
        model.to(self.device).requires_grad_(False)
        parts = [net] * (net != "vgg") + [path.name] * (not is_copy_of(source, _LPIPS_TRUNKS[net]))
        return Measure(
            "lpips",
            "LPIPS",
            lambda a, b: model(a, b, normalize=True).flatten(),
            substitute=" ".join(parts),
        )

    def _ssim(self) -> Measure:
        from skimage.metrics import structural_similarity

        def compare(*both: Tensor) -> Tensor:
            # scikit-image leaves out a border of 5 pixels, which the paper averages over.
            padded = (F.pad(x, [5 * self.padded_ssim] * 4) for x in torch.broadcast_tensors(*both))
            options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
            pairs = zip(*(x.cpu().double().numpy() for x in padded), strict=True)
            values = [structural_similarity(*pair, channel_axis=0, **options) for pair in pairs]
            return both[0].new_tensor(values)

        return Measure("ssim", "SSIM", compare, higher_is_better=True)

    def _dreamsim(self) -> Measure:
        cache = Path(self.networks.dreamsim_dir or catalog.download_dir() / "dreamsim")
        similarity = _cosine(embeddings.load_dreamsim(cache, self.device))
        return Measure("dreamsim", "DreamSim", lambda a, b: 1 - similarity(a, b))

    def _clip(self) -> Measure:
        source = self.networks.clip
        substitute = "" if source == Networks.clip else Path(source).name
        similarity = _cosine(embeddings.load_clip(source, self.device))
        return Measure("clip", "CLIP", similarity, higher_is_better=True, substitute=substitute)

    def _dino(self) -> Measure:
        source = self.networks.dino
        substitute = "" if source == Networks.dino else Path(source).name
        similarity = _cosine(embeddings.load_dino(source, self.device))
        return Measure("dino", "DINOv2", similarity, higher_is_better=True, substitute=substitute)

    def _l1(self) -> Measure:
        return Measure("l1", "Pixel L1", lambda a, b: (a - b).abs().mean((1, 2, 3)))


def _cosine(embed: embeddings.Embedder) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda images, references: F.cosine_similarity(embed(images), embed(references))
