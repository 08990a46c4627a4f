"""Loading any method by name."""

from typing import Any

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.load import Source
from stylevar.models.methods.base import Method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import ADAIN_DECODER, METHOD_NAMES, MethodName, ModelOptions
from stylevar.utils.device import keep_freed_memory, pick_device, pick_dtype
from stylevar.utils.errors import require


def load_method(name: MethodName, ckpt: Source | None, options: ModelOptions) -> Method[Any, Any]:
    """`ckpt` is StyleVAR's checkpoint or a feature-matching rule's decoder."""
    require(name in METHOD_NAMES, f"method must be one of {', '.join(METHOD_NAMES)}, not {name!r}")
    device = pick_device(options.device)
    dtype = pick_dtype(options.dtype, device)
    if device.type == "cpu":
        keep_freed_memory()
    if name == "stylevar":
        ckpt = catalog.default_checkpoint() if ckpt is None else ckpt
        return StyleVARMethod(ckpt, options.vae_ckpt, device, dtype)
    if name == "gatys":
        from stylevar.models.methods.gatys import Gatys

        require(ckpt is None, "Gatys has no --ckpt; its network is --gatys.backbone")
        return Gatys(options.gatys, options.size or 384, device)
    from stylevar.models.methods.feature_matching import FeatureMatching

    decoder = str(ckpt or ADAIN_DECODER)
    return FeatureMatching(name, decoder, options.encoder, options.size or 512, device, dtype)
