"""Comparisons of images with reference images, defined once for metrics and rewards."""

import copy
import dataclasses
import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.baselines.matching import match_histogram
from stylevar.models.checkpoints import catalog
from stylevar.models.options import VGG19, Networks
from stylevar.models.perceptual import art_fid, embeddings
from stylevar.models.perceptual.backbone import Backbone, gram, load_backbone, squared_error
from stylevar.models.perceptual.content_style import layouts, log_score, palettes
from stylevar.utils.checkpoint import check_layout, read_file
from stylevar.utils.data.datasets import Batch
from stylevar.utils.errors import naming, require
from stylevar.utils.files import file_stamp
from stylevar.utils.hub import find_weights, is_copy_of
from stylevar.utils.plugins import Plugin, load_plugin
from stylevar.utils.seeds import derive_seed

MEASURE_NAMES = (
    *("style_loss", "content_loss", "lpips", "ssim", "dreamsim", "clip", "dino", "l1"),
    *("transfer", "gram_ratio", "dino_patch", "palette", "correlation", "content_style"),
    *("artfid", "fid", "art_lpips", "cfsd", "csd"),
)

_LPIPS_TRUNKS = {
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "squeeze": "https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth",
}


@dataclass(frozen=True)
class Measure:
    """Compares N images with N references, or all with one, in float32: (N,).

    A measure with `of_set` gives a vector for each image, and that function scores all of them.
    """

    name: str
    title: str
    compare: Callable[[Tensor, Any], Tensor]
    higher_is_better: bool = False
    against: Literal["target", "content", "style", "batch"] = "target"
    substitute: str = ""  # the network, if it is not the one that the name implies
    is_ratio: bool = False  # its mean is geometric
    of_set: Callable[[np.ndarray], float] | None = None
    setup: str = ""  # a digest of its weights or code

    @property
    def key(self) -> str:
        """The name under which values are reported. It never hides a substitute."""
        return f"{self.name}[{self.substitute}]" if self.substitute else self.name

    @torch.no_grad()
    def __call__(self, images: Tensor, references: Tensor | Batch) -> Tensor:
        if isinstance(references, Batch) and self.against != "batch":
            references = getattr(references, self.against)
        with torch.autocast(images.device.type, enabled=False):
            return self.compare(images, references)


class Measures:
    """Loads measures by name. One whose weights cannot be had raises `InputError`."""

    def __init__(self, networks: Networks, device: torch.device, padded_ssim: bool = False) -> None:
        self.networks, self.device, self.padded_ssim = networks, device, padded_ssim

    def load(self, name: str) -> Measure:
        """A built-in measure, or the user's `module:name`."""
        if ":" in name:
            return _own(load_plugin(name))
        sources = [Path(source or "") for source in dataclasses.astuple(self.networks)]
        files = [file_stamp(path) for path in sources if path.is_file()]
        setup = f"{derive_seed(self.networks, files, self.padded_ssim):016x}"
        return dataclasses.replace(getattr(self, f"_{name}")(), setup=setup)

    def _substitute(self, network: str) -> str:
        source = getattr(self.networks, network)
        return "" if source == getattr(Networks, network) else Path(source).name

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
        net = self.networks.lpips_net
        compare, trunk = self._load_lpips(net, self.networks.lpips_trunk)
        return Measure(
            "lpips", "LPIPS", compare, substitute=f"{net * (net != 'vgg')} {trunk}".strip()
        )

    def _load_lpips(self, net: str, source: str | None) -> tuple[Callable[..., Tensor], str]:
        import lpips

        source = source or _LPIPS_TRUNKS[net]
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
        substitute = "" if is_copy_of(source, _LPIPS_TRUNKS[net]) else path.name
        return lambda a, b: model(a, b, normalize=True).flatten(), substitute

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
        similarity = _cosine(embeddings.load_clip(self.networks.clip, self.device))
        return Measure("clip", "CLIP", similarity, True, substitute=self._substitute("clip"))

    @cached_property
    def _dino_tokens(self) -> embeddings.Embedder:
        return embeddings.load_dino(self.networks.dino, self.device)

    def _dino(self) -> Measure:
        tokens = self._dino_tokens
        similarity = _cosine(lambda images: tokens(images)[:, 0])
        return Measure("dino", "DINOv2", similarity, True, substitute=self._substitute("dino"))

    def _csd(self) -> Measure:
        similarity = _cosine(_remembered(embeddings.load_csd(self.networks.csd, self.device)))
        return Measure("csd", "CSD", similarity, True, "style", self._substitute("csd"))

    @cached_property
    def _patches(self) -> embeddings.Embedder:
        tokens = self._dino_tokens
        return _remembered(lambda images: tokens(embeddings.smoothly_resize(images))[:, 1:])

    def _dino_patch(self) -> Measure:
        """The mean cosine between the picture's and the content's tokens, patch by patch."""
        patches = self._patches

        def compare(images: Tensor, contents: Tensor) -> Tensor:
            return F.cosine_similarity(patches(images), patches(contents), 2).mean(1)

        return Measure("dino_patch", "Content", compare, True, "content", self._substitute("dino"))

    @cached_property
    def _log_gram_errors(self) -> tuple[embeddings.Embedder, embeddings.Embedder]:
        """For images and their styles, joined by channel: their own, and once histogram-matched."""
        backbone = load_backbone(self.networks.gram).to(self.device)

        def grams(images: Tensor) -> Tensor:
            return torch.cat(
                [gram(m).flatten(1) for m in backbone(images, backbone.layers.style[:4])], 1
            )

        probe = backbone(torch.zeros(1, 3, 32, 32, device=self.device), backbone.layers.style[:4])
        sizes, of_styles = [maps.shape[1] ** 2 for maps in probe], _remembered(grams)

        def error(images: Tensor, styles: Tensor) -> Tensor:
            by_layer = (grams(images) - of_styles(styles)).square().split(sizes, 1)
            return torch.stack([part.mean(1).clamp_min(1e-30).log() for part in by_layer]).mean(0)

        own = _remembered(lambda both: error(both[:, :3], both[:, 3:]))
        return own, _remembered(lambda both: error(match_histogram(*both.chunk(2, 1)), both[:, 3:]))

    def _gram_ratio(self) -> Measure:
        """The Gram error over that of histogram matching, as a geometric mean of four layers."""
        own, matched = self._log_gram_errors

        def compare(images: Tensor, batch: Batch) -> Tensor:
            baseline = matched(torch.cat([batch.content, batch.style], 1))
            return (own(torch.cat([images, batch.style], 1)) - baseline).exp()

        substitute = self._substitute("gram")
        return Measure("gram_ratio", "Gram ratio", compare, False, "batch", substitute, True)

    def _transfer(self) -> Measure:
        """Content x (1 - Gram ratio). Neither copying an input nor recolouring earns much."""
        content, ratio = self._dino_patch(), self._gram_ratio()

        def compare(images: Tensor, batch: Batch) -> Tensor:
            return content(images, batch).relu() * (1 - ratio(images, batch)).relu()

        substitute = f"{content.substitute} {ratio.substitute}".strip()
        return Measure("transfer", "Transfer", compare, True, "batch", substitute)

    def _palette(self) -> Measure:
        def compare(images: Tensor, styles: Tensor) -> Tensor:
            step = max(images.shape[-1] // 128, 1)  # sorting every pixel would outlast the networks
            ours, theirs = (palettes(x[..., ::step, ::step]) for x in (images, styles))
            return (ours - theirs).abs().mean(1)

        return Measure("palette", "Palette distance", compare, False, "style")

    def _correlation(self) -> Measure:
        def compare(images: Tensor, contents: Tensor) -> Tensor:
            return (layouts(images) * layouts(contents)).sum(1)

        return Measure("correlation", "Luminance correlation", compare, True, "content")

    def _content_style(self) -> Measure:
        """The reward of that name, with a content weight of 0.5."""
        backbone, substitute = self._vgg

        def compare(images: Tensor, batch: Batch) -> Tensor:
            return log_score(backbone, images[:, None], batch.content, batch.style, 0.5)[:, 0]

        return Measure("content_style", "Reward", compare, True, "batch", substitute)

    def _art_lpips(self) -> Measure:
        lpips, trunk = self._load_lpips("alex", self.networks.alexnet)

        def compare(images: Tensor, contents: Tensor) -> Tensor:
            return lpips(art_fid.at_512(images), art_fid.at_512(contents))

        return Measure("art_lpips", "LPIPS to content", compare, False, "content", trunk)

    @cached_property
    def _inception(self) -> embeddings.Embedder:
        return _remembered(art_fid.load_art_inception(self.networks.art_inception, self.device))

    def _fid(self) -> Measure:
        features, substitute = self._inception, self._substitute("art_inception")

        def compare(images: Tensor, styles: Tensor) -> Tensor:
            return torch.cat([features(images), features(styles)], 1)

        return Measure("fid", "FID", compare, False, "style", substitute, of_set=_fid_of)

    def _artfid(self) -> Measure:
        """(1 + LPIPS) x (1 + FID)."""
        lpips, fid = self._art_lpips(), self._fid()

        def compare(images: Tensor, batch: Batch) -> Tensor:
            return torch.cat([lpips(images, batch)[:, None], fid(images, batch)], 1)

        def of_set(rows: np.ndarray) -> float:
            return (1 + rows[:, 0].mean()) * (1 + _fid_of(rows[:, 1:]))

        substitute = f"{fid.substitute} {lpips.substitute}".strip()
        return Measure("artfid", "ArtFID", compare, False, "batch", substitute, of_set=of_set)

    def _cfsd(self) -> Measure:
        backbone, substitute = self._vgg

        def compare(*both: Tensor) -> Tensor:
            maps = (backbone(images, backbone.layers.encoder[2:3])[0] for images in both)
            return torch.stack(list(map(art_fid.structural_distance, *maps)))

        return Measure("cfsd", "CFSD", compare, False, "content", substitute)

    def _l1(self) -> Measure:
        return Measure("l1", "Pixel L1", lambda a, b: (a - b).abs().mean((1, 2, 3)))


def _cosine(embed: embeddings.Embedder) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda images, references: F.cosine_similarity(embed(images), embed(references))


def _fid_of(rows: np.ndarray) -> float:
    return art_fid.frechet_distance(*np.split(rows, 2, 1))


def _own(plugin: Plugin) -> Measure:
    def compare(images: Tensor, batch: Batch) -> Tensor:
        values = plugin((len(images),), images.clone(), copy.deepcopy(batch))
        require(values.isfinite().all(), f"{plugin.name}: returned NaN or infinity")
        return values

    higher = bool(getattr(plugin.function, "higher_is_better", True))
    return Measure(plugin.name, plugin.name, compare, higher, "batch", setup=plugin.code)


def _remembered(embed: embeddings.Embedder, count: int = 128) -> embeddings.Embedder:
    """`embed` with a memory of the last images, since rows, items and measures share many."""
    known: dict[bytes, Tensor] = {}

    def remembering(images: Tensor) -> Tensor:
        results = []
        for image in images:
            key = hashlib.sha256(image.cpu().contiguous().numpy().data).digest()
            known[key] = known.pop(key) if key in known else embed(image[None])[0]
            results.append(known[key])
            if len(known) > count:
                del known[next(iter(known))]
        return torch.stack(results)

    return remembering
