"""Loading any method by name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stylevar.models.baselines.color import transfer_palette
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


def load_method(
    name: str, ckpt: Source | None, options: ModelOptions, identified: bool = True
) -> Method[Any, Any]:
    """`ckpt` is StyleVAR's checkpoint or a feature-matching rule's decoder.

    Without `identified`, a StyleVAR has an identity only for as long as its files stay as they are.
    """
    check_method(name)
    device, dtype = resolve(options)
    if name == "stylevar":
        ckpt = catalog.default_checkpoint() if ckpt is None else ckpt
        return StyleVARMethod.load(ckpt, options, identified)
    for rule in RULE_NAMES:
        if name == rule:
            decoder = str(
                Path(ckpt).absolute() if isinstance(ckpt, os.PathLike) else ckpt or ADAIN_DECODER
            )
            size = options.size or 512
            return FeatureMatching(rule, decoder, options.encoder, size, device, dtype)
    if name == "gatys":
        require(ckpt is None, "Gatys has no --ckpt; its network is --gatys.backbone")
        return Gatys(options.gatys, options.size or 384, device, dtype)
    require(ckpt is None, f"{name} takes no --ckpt")
    if name == "palette":
        return FunctionMethod("Palette transfer", transfer_palette, options.size or 512, device)
    return FunctionMethod.named(name, options.size or 512, device)


def unused_options(name: str) -> list[str]:
    """The fields of `ModelOptions` that do nothing for this method."""
    used = {
        "size": name != "stylevar",
        "vae_ckpt": name == "stylevar",
        "compile": name == "stylevar",
        "encoder": name in RULE_NAMES,
        "gatys": name == "gatys",
    }
    return [option for option, applies in used.items() if not applies]


def note_unused_options(names: Sequence[str], options: ModelOptions) -> None:
    """Say which of the options that were set do nothing for any of these methods."""
    for option in unused_options(names[0]) if names else ():
        unused = all(option in unused_options(name) for name in names)
        if unused and getattr(options, option) != getattr(ModelOptions(), option):
            notice(f"{option} has no effect on the method {', '.join(dict.fromkeys(names))}")
