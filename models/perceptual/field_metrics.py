"""The metrics that other style-transfer papers report: ArtFID and its parts, CFSD and CSD."""

import numpy as np
import torch
from torch import Tensor

from stylevar.models.perceptual.art_fid import at_512, frechet_distance, structural_distance
from stylevar.models.perceptual.judges import Judges
from stylevar.models.perceptual.measure import Measure, cosine
from stylevar.utils.data.datasets import Batch


def fid(judges: Judges) -> Measure:
    features = judges.art_inception()

    def compare(images: Tensor, styles: Tensor) -> Tensor:
        return torch.cat([features(images), features(styles)], 1)

    return Measure("FID", compare, against="style", of_set=_fid_of)


def art_lpips(judges: Judges) -> Measure:
    lpips = judges.lpips("alex", judges.networks.alexnet, usual="alex")
    return Measure("LPIPS to content", lambda a, b: lpips(at_512(a), at_512(b)), against="content")


def artfid(judges: Judges) -> Measure:
    """(1 + LPIPS) x (1 + FID)."""
    features, lpips = fid(judges), art_lpips(judges)

    def compare(images: Tensor, batch: Batch) -> Tensor:
        return torch.cat([lpips(images, batch)[:, None], features(images, batch)], 1)

    def of_set(rows: np.ndarray) -> float:
        return (1 + rows[:, 0].mean()) * (1 + _fid_of(rows[:, 1:]))

    return Measure("ArtFID", compare, against="batch", of_set=of_set)


def cfsd(judges: Judges) -> Measure:
    backbone = judges.vgg()

    def compare(*both: Tensor) -> Tensor:
        maps = (backbone(images, backbone.layers.encoder[2:3])[0] for images in both)
        return torch.stack(list(map(structural_distance, *maps)))

    return Measure("CFSD", compare, against="content")


def csd(judges: Judges) -> Measure:
    return Measure("CSD", cosine(judges.csd()), higher_is_better=True, against="style")


def _fid_of(rows: np.ndarray) -> float:
    return frechet_distance(*np.split(rows, 2, 1))
