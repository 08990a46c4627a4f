"""ArtFID (Wright and Ommer, 2022) and CFSD (Chung et al., 2024), as StyleID computes them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import Inception3

from stylevar.models.perceptual.embeddings import Embedder
from stylevar.utils.checkpoint import assign_weights, bare_weights, read_file
from stylevar.utils.errors import naming
from stylevar.utils.pretrained import find_weights


def at_512(images: Tensor) -> Tensor:
    return F.interpolate(images, 512, mode="bilinear", antialias=True)


def load_art_inception(source: str, device: torch.device) -> Embedder:
    """Inception v3's pooled features, (N, 2048), of images at 512 px that are not normalised."""
    with torch.device("meta"):
        network = Inception3(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    weights = bare_weights(read_file(path := find_weights(source)))
    with naming(path):
        heads = ("fc", "AuxLogits")  # for artists and styles, which only its training used
        assign_weights(network, {k: t for k, t in weights.items() if not k.startswith(heads)})
    network.to(device).eval()
    return lambda images: network(at_512(images)), network


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between Gaussians fitted to two sets of vectors, each (N, D).

    With covariances A^T A and B^T B, the trace of their product's root is the sum of the singular
    values of A B^T. That is exact even where N is below D, as it is for the usual 800 pictures.
    """
    centred = (torch.from_numpy(x - x.mean(0)) / max(len(x) - 1, 1) ** 0.5 for x in (first, second))
    a, b = (torch.linalg.qr(x, "r").R for x in centred)
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return float(np.square(first.mean(0) - second.mean(0)).sum() + spread.item())


def structural_distance(maps: Tensor, content_maps: Tensor) -> Tensor:
    """CFSD for one picture's maps, (C, H, W): the KL between softmaxes of the self-similarities."""
    ours, theirs = (x.flatten(1).T / len(x) for x in (maps, content_maps))
    total = maps.new_zeros(())
    for rows in zip(ours.split(1024), theirs.split(1024), strict=True):  # all at once are 1 GB
        own, wanted = (rows[0] @ ours.T).log_softmax(1), (rows[1] @ theirs.T).log_softmax(1)
        total += F.kl_div(own, wanted, reduction="sum", log_target=True)
    return total
