"""Settings that commands list in `--help`. They are kept apart so that listing needs no PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from stylevar.utils.config import Hardware
from stylevar.utils.errors import require, require_between, require_positive

VGG19 = "https://download.pytorch.org/models/vgg19-dcbb9e9d.pth"
RESNET18 = "https://download.pytorch.org/models/resnet18-f37072fd.pth"
ART_INCEPTION = (
    "https://huggingface.co/matthias-wright/art_inception/resolve/main/art_inception.pth"
)
ADAIN_FILES = "https://github.com/naoto0804/pytorch-AdaIN/releases/download/v0.0.0/"
ADAIN_ENCODER = ADAIN_FILES + "vgg_normalised.pth"
ADAIN_DECODER = ADAIN_FILES + "decoder.pth"

# Called with the steps done and the steps in all. An exception that it raises ends the work.
Progress = Callable[[int, int], None]

Rule = Literal["adain", "efdm", "adamean", "adastd", "hm"]
RULE_NAMES: tuple[Rule, ...] = get_args(Rule)
METHOD_NAMES = ("stylevar", "gatys", *RULE_NAMES, "palette")


def check_method(name: str) -> None:
    known = name in METHOD_NAMES or ":" in name
    require(known, f"method must be {', '.join(METHOD_NAMES)} or module:name, not {name!r}")


@dataclass
class Controls:
    """What a user can change from one picture to the next."""

    strength: float = 0.0
    """From -1 (least style) to 1 (most)."""
    top_k: int | None = None
    """StyleVAR: draw from the k likeliest codes; 0 allows all. Unset: the checkpoint's own."""
    top_p: float | None = None
    """StyleVAR: of those, draw from the fewest that hold this much probability."""
    temperature: float | None = None
    """StyleVAR: divides the logits; 0 always takes the likeliest code."""
    blend_weights: list[float] = field(
        default_factory=list, metadata={"help": "StyleVAR: the style's share at each scale."}
    )

    def __post_init__(self) -> None:
        require_between(self, -1, 1, "strength")
        check_sampling(self)
        require(
            all(0 <= weight <= 1 for weight in self.blend_weights),
            f"blend_weights must be from 0 to 1, not {self.blend_weights}",
        )


def check_sampling(settings: object) -> None:
    """Check `top_k`, `top_p` and `temperature`, where they are set."""
    require_between(settings, 0, math.inf, "top_k")
    require_between(settings, 0, 100, "temperature")
    require_between(settings, 0, 1, "top_p")
    require_positive(settings, "top_p")


@dataclass
class GatysOptions:
    """Gatys's optimisation."""

    backbone: str = VGG19
    """An ImageNet VGG or ResNet: a file, a URL or a timm model on Hugging Face."""
    steps: int | None = None
    """Evaluations of the loss. Unset: 150, a third of them at half size, or the paper's way 300."""
    start: Literal["content", "noise"] = "content"
    """The image that the optimisation starts from."""
    alpha: float = 1.0
    """Weight of the content loss."""
    beta: float = 10.0
    """Weight of the style loss."""
    smoothness: float = 10.0
    """Weight of the total variation."""
    layer_weights: tuple[float, ...] | None = None
    """Weight of each of the five style layers, finest first. Unset: the backbone's own."""
    content_layer: str | None = None
    """Where the content is compared, such as conv2_2. Unset: conv4_2, or a ResNet's layer2."""
    coarse_to_fine: bool = True
    """Start at half size, and allow bfloat16. False is the paper's way: one size, in float32."""

    def __post_init__(self) -> None:
        require_positive(self, "steps")
        require_between(self, 0, math.inf, "alpha", "beta", "smoothness")
        weights = self.layer_weights
        valid = weights is None or (len(weights) == 5 and min(weights) >= 0 and sum(weights) > 0)
        require(valid, f"layer_weights must be five weights, none negative, not {weights}")


@dataclass
class ModelOptions(Hardware):
    """What the methods load, and where they run."""

    vae_ckpt: str | None = None
    """StyleVAR's VQ-VAE, if the checkpoint holds none and it is not the downloaded one."""
    compile: bool = False
    """Compile StyleVAR, which takes minutes the first time and makes each later image faster."""
    upscaler: str = "auto"
    """What redraws the painting at full size: mini, a path or none. auto is mini's for mini."""
    size: int | None = None
    """The shorter side at which a baseline works. Unset: 512, or 384 for Gatys."""
    encoder: str | None = None
    """The encoder of AdaIN, EFDM and their variants. Unset: the one that the decoder is for."""
    gatys: GatysOptions = field(default_factory=GatysOptions)

    def __post_init__(self) -> None:
        require_between(self, 32, 4096, "size")


@dataclass
class Networks:
    """The pretrained networks behind the metrics and rewards."""

    vgg: str = VGG19
    """For the style and content losses: a VGG or ResNet, as a file, a URL or a timm model."""
    lpips_net: Literal["vgg", "alex", "squeeze"] = "vgg"
    """LPIPS's trunk."""
    lpips_trunk: str | None = None
    """That trunk's weights in torchvision's layout. Unset: torchvision's own."""
    dreamsim_dir: str | None = None
    """DreamSim's cache. Unset: `dreamsim/` among the downloaded checkpoints."""
    clip: str = "openai/clip-vit-base-patch32"
    """A CLIP model on Hugging Face, or its folder."""
    dino: str = "facebook/dinov2-small"
    """A DINO model on Hugging Face, or its folder."""
    gram: str = "timm/resnet18.tv_in1k"
    """For the Gram ratio. No loss or reward should use it."""
    art_inception: str = ART_INCEPTION
    """For ArtFID: the Inception network that was trained on art."""
    alexnet: str | None = None
    """For ArtFID's LPIPS: AlexNet's weights in torchvision's layout. Unset: torchvision's own."""
    csd: str = "yuxi-liu-wired/CSD"
    """CSD's weights: a file, a URL or a model on Hugging Face."""
