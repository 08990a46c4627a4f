"""The pretrained networks behind the measures. Each is loaded once, and known by its weights."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from stylevar.models.checkpoints import catalog
from stylevar.models.options import VGG19, Networks
from stylevar.models.perceptual import art_fid, embeddings
from stylevar.models.perceptual.backbone import Backbone, load_backbone
from stylevar.models.perceptual.measure import Embed, remembered
from stylevar.utils.checkpoint import check_layout, fingerprint, read_file
from stylevar.utils.errors import naming
from stylevar.utils.pretrained import find_weights, is_copy_of, network_name

Run = TypeVar("Run")

_LPIPS_TRUNKS = {
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "squeeze": "https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth",
}


class Loaded(NamedTuple):
    run: Any
    substitute: str  # its name, if it is not the network that its measures imply
    fingerprint: str


class Judges:
    """Hands out networks, and lists in `used` those that it has handed out."""

    def __init__(self, networks: Networks, device: torch.device) -> None:
        self.networks, self.device = networks, device
        self.loaded: dict[str, Loaded] = {}
        self.used: dict[str, Loaded] = {}

    def vgg(self) -> Backbone:
        return self._get("vgg", self._backbone, VGG19)

    def gram(self) -> Backbone:
        return self._get("gram", self._backbone)

    def clip(self) -> Embed:
        return self._get("clip", lambda source: embeddings.load_clip(source, self.device))

    def dino(self) -> Embed:
        """The class token, and then those of the patches."""
        return self._get("dino", lambda source: embeddings.load_dino(source, self.device), keep=64)

    def csd(self) -> Embed:
        return self._get("csd", lambda source: embeddings.load_csd(source, self.device), keep=128)

    def art_inception(self) -> Embed:
        load = art_fid.load_art_inception
        return self._get("art_inception", lambda source: load(source, self.device), keep=128)

    def dreamsim(self) -> Embed:
        if "dreamsim" not in self.loaded:
            cache = Path(self.networks.dreamsim_dir or catalog.download_dir() / "dreamsim")
            run, model = embeddings.load_dreamsim(cache, self.device)
            self.loaded["dreamsim"] = Loaded(run, "", fingerprint(model.state_dict()))
        return self._use("dreamsim")

    def lpips(self, net: str, trunk: str | None, usual: str) -> Callable[[Tensor, Tensor], Tensor]:
        """The `lpips` package's heads for `net`, on that trunk or else on torchvision's."""
        if (key := f"lpips {net} {trunk} {usual}") not in self.loaded:
            model = _load_lpips(net, source := trunk or _LPIPS_TRUNKS[net]).to(self.device)
            name = "" if is_copy_of(source, _LPIPS_TRUNKS[net]) else network_name(source)
            self.loaded[key] = Loaded(
                lambda a, b: model(a, b, normalize=True).flatten(),
                f"{net * (net != usual)} {name}".strip(),
                fingerprint(model.state_dict()),
            )
        return self._use(key)

    def _backbone(self, source: str) -> tuple[Backbone, nn.Module]:
        return (backbone := load_backbone(source).to(self.device)), backbone

    def _get(
        self, name: str, load: Callable[[str], tuple[Run, nn.Module]], url: str = "", keep: int = 0
    ) -> Run:
        """A copy of the file at `url` is no substitute. The last `keep` results are remembered."""
        if name not in self.loaded:
            run, model = load(source := getattr(self.networks, name))
            usual = is_copy_of(source, url) if url else source == getattr(Networks, name)
            self.loaded[name] = Loaded(
                remembered(run, keep) if keep and callable(run) else run,
                "" if usual else network_name(source),
                fingerprint(model.state_dict()),
            )
        return self._use(name)

    def _use(self, name: str) -> Any:
        return self.used.setdefault(name, self.loaded[name]).run


def _load_lpips(net: str, source: str) -> nn.Module:
    import lpips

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
    return model.requires_grad_(False)
