"""Random weights in the published layouts of the networks behind ArtFID and CSD."""

import numpy as np
import torch
import torchvision
from open_clip.transformer import VisionTransformer

from stylevar.utils.seeds import derive_seed


def filled(layout):
    """Values that depend only on the names, at a scale that keeps a deep network's signal alive."""
    weights = {}
    for name, like in layout.items():
        noise = np.random.RandomState(derive_seed(name) % 2**32).standard_normal(like.shape)
        if like.ndim > 1:
            values = noise * (2 / like[0].numel()) ** 0.5
        else:
            values = 0.05 * noise + name.endswith(("weight", "running_var"))
        weights[name] = torch.tensor(values).to(like.dtype)
    return weights


def art_inception():
    with torch.device("meta"):
        layout = torchvision.models.Inception3(aux_logits=False, init_weights=False).state_dict()
    return filled({name.replace("fc.", "fc1."): like for name, like in layout.items()})


def alexnet():
    with torch.device("meta"):
        layout = torchvision.models.AlexNet().features.state_dict(prefix="features.")
    return filled(layout)


def csd():
    layout = VisionTransformer(224, 32, 64, 2, 1, 4.0, output_dim=16).state_dict(prefix="backbone.")
    layout["last_layer_style"] = layout["last_layer_content"] = layout.pop("backbone.proj")
    return {"model_state_dict": {f"module.{name}": t for name, t in filled(layout).items()}}
