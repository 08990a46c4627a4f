"""Loading any method by name."""

from typing import Any

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.load import Source
from stylevar.models.methods.base import Method
from stylevar.models.methods.feature_matching import FeatureMatching
from stylevar.models.methods.function import FunctionMethod
from stylevar.models.methods.gatys import Gatys
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import ADAIN_DECODER, RULE_NAMES, ModelOptions, check_method
from stylevar.utils.device import resolve
from stylevar.utils.errors import notice, require


def load_method(name: str, ckpt: Source | None, options: ModelOptions) -> Method[Any, Any]:
    """`ckpt` is StyleVAR's checkpoint or a feature-matching rule's decoder."""
    check_method(name)
    device, dtype = resolve(options)
    if name == "stylevar":
        ckpt = catalog.default_checkpoint() if ckpt is None else ckpt
        return StyleVARMethod(ckpt, options.vae_ckpt, device, dtype, options.compile)
    for rule in RULE_NAMES:
        if name == rule:
            decoder, size = str(ckpt or ADAIN_DECODER), options.size or 512
            return FeatureMatching(rule, decoder, options.encoder, size, device, dtype)
    if name == "gatys":
        require(ckpt is None, "Gatys has no --ckpt; its network is --gatys.backbone")
        return Gatys(options.gatys, options.size or 384, device, dtype)
    require(ckpt is None, f"{name} takes no --ckpt")
    return FunctionMethod.named(name, options.size or 512, device)


def note_unused_options(name: str, options: ModelOptions) -> None:
    """Say which of the options that were set do nothing for this method."""
    used = {
        "size": name != "stylevar",
        "vae_ckpt": name == "stylevar",
        "compile": name == "stylevar",
        "encoder": name in RULE_NAMES,
        "gatys": name == "gatys",
    }
    for option, applies in used.items():
        if not applies and getattr(options, option) != getattr(ModelOptions(), option):
            notice(f"{option} has no effect on the method {name}")
