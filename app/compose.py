"""From a method's picture to one of the photograph's own size. Tensors are (3, H, W) in [0, 1]."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from stylevar.utils.images import flatten, luminance, to_image, to_tensor

_SOFTNESS = (0.01, 0.6, 0.9, 1.3, 1.8)  # blurs to try, in pixels of the painting
_BAND_PIXELS = 2**20


def compose(
    photograph: Image.Image,
    paintings: Sequence[Tensor],
    masks: Sequence[Image.Image] = (),
    keep_colors: bool = False,
    photograph_share: float = 0.0,
) -> Image.Image:
    """Enlarge each painting and put it where its mask is, or the only one everywhere.

    It works on a band of rows at a time, because 200 megapixels are 2.4 GB as floats.
    """
    layers = [Enlarged(painting, photograph) for painting in paintings]
    masks = [mask.resize(photograph.size, Image.Resampling.BILINEAR) for mask in masks]
    result, rows = Image.new("RGB", photograph.size), max(_BAND_PIXELS // photograph.width, 1)
    for top in range(0, photograph.height, rows):
        box = (0, top, photograph.width, min(top + rows, photograph.height))
        content = to_tensor(flatten(photograph.crop(box)))
        shares = [to_tensor(mask.crop(box)) for mask in masks] or [torch.ones(())]
        overlap, band = torch.stack(shares).sum(0).clamp_(min=1), content.clone()
        for layer, share in zip(layers, shares, strict=True):
            change = layer.rows(top, content).sub_(content)
            change = luminance(change) if keep_colors else change
            band.addcmul_(change, share / overlap, value=1 - photograph_share)
        result.paste(to_image(band), box)
    if photograph.mode == "RGBA":
        result.putalpha(photograph.getchannel("A"))
    result.info = dict(photograph.info)
    return result


class Enlarged:
    """A painting at the photograph's size, with the detail that it is too coarse for.

    Locally, each channel of the painting is fitted as gain x (the photograph's luminance, softened
    until it is as coarse as the painting) + the rest. Putting the sharp luminance in place of the
    soft one makes the edges crisp. The rest, which holds the strokes, is kept as it is, and where
    the painting does not follow the photograph the gain is zero and nothing is added.
    """

    def __init__(self, painting: Tensor, photograph: Image.Image) -> None:
        size, own = (photograph.height, photograph.width), painting.shape[1:]
        if size[0] <= 1.1 * own[0] + 8 and size[1] <= 1.1 * own[1] + 8:
            self.parts, self.planes = resize(painting, size), list[Image.Image]()
            return
        height, width = min(size[0], own[0]), min(size[1], own[1])
        painting = resize(painting, (height, width))
        small = flatten(photograph).resize((width, height), Image.Resampling.BICUBIC)
        guide, mean = luminance(to_tensor(small)), _blur(painting, 2)
        fits = (_fit(painting, mean, _blur(guide, softness)) for softness in _SOFTNESS)
        self.parts = min(fits, key=lambda fit: fit[0])[1]
        self.planes = [Image.fromarray(plane.numpy()) for plane in self.parts]
        self.zoom = height / size[0]

    def rows(self, top: int, content: Tensor) -> Tensor:
        """The band from row `top` on, given that band of the photograph."""
        count, (height, width) = content.shape[1], self.parts.shape[1:]
        if not self.planes:
            return self.parts[:, top : top + count].clamp(0, 1)
        box = (0, top * self.zoom, width, min((top + count) * self.zoom, height))
        band = [
            plane.resize((width, count), Image.Resampling.BICUBIC, box) for plane in self.planes
        ]
        rest, gain = resize(
            torch.from_numpy(np.stack(list(map(np.asarray, band)))), content.shape[1:]
        ).split(3)
        return rest.addcmul(gain, luminance(content)).clamp_(0, 1)


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    if image.shape[1:] == size:
        return image
    return F.interpolate(image[None], size, mode="bicubic", antialias=True)[0]


def _fit(painting: Tensor, mean: Tensor, guide: Tensor) -> tuple[float, Tensor]:
    """Regress the painting on the guide in small windows: the error, and the rest with the gain."""
    guide_mean = _blur(guide, 2)
    covariance = _blur(painting * guide, 2) - mean * guide_mean
    variance = _blur(guide * guide, 2) - guide_mean**2
    gain = _blur((covariance / (variance + 1e-4)).clamp(0, 2), 1.5)
    error = (painting - mean) - gain * (guide - guide_mean)
    return error.square().mean().item(), torch.cat([painting - gain * guide, gain])


def _blur(image: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that repeats the border, so that it suits images of any size."""
    reach = round(3 * sigma)
    weights = (-0.5 * (torch.arange(-reach, reach + 1) / sigma) ** 2).softmax(0).tolist()
    blurred = F.pad(image, [reach] * 4, mode="replicate")
    for axis in (1, 2):
        shifts = blurred.unfold(axis, len(weights), 1).unbind(-1)
        blurred = torch.zeros(shifts[0].shape)
        for weight, shifted in zip(weights, shifts, strict=True):
            blurred.add_(shifted, alpha=weight)
    return blurred
