"""From a method's small picture to the content's own size. Images are (3, H, W) in [0, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.utils.images import luminance

_SOFTNESS = (0.01, 0.6, 0.9, 1.3, 1.8)  # blurs to try, in pixels of the painting


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(image[None], size, mode="bicubic", antialias=True)[0]


def enlarge(painting: Tensor, content: Tensor) -> Tensor:
    """Resize `painting` to the content's size and give it the detail that it is too coarse for.

    Locally, each channel of the painting is fitted as gain x (the content's luminance, softened
    until it is as coarse as the painting) + the rest. Putting the sharp luminance in place of the
    soft one makes the edges crisp. The rest, which holds the strokes, is kept as it is, and where
    the painting does not follow the content the gain is zero and nothing is added.
    """
    size, own = content.shape[1:], painting.shape[1:]
    if size[0] <= own[0] and size[1] <= own[1]:
        return resize(painting, size).clamp_(0, 1)
    sharp = luminance(content)
    painting = resize(painting, (min(size[0], own[0]), min(size[1], own[1])))
    small = resize(sharp, painting.shape[1:])
    mean = _blur(painting, 2)
    fits = [_fit(painting, mean, _blur(small, softness)) for softness in _SOFTNESS]
    _, gain, rest = min(fits, key=lambda fit: fit[0])
    return resize(rest, size).addcmul_(resize(gain, size), sharp).clamp_(0, 1)


def _fit(painting: Tensor, mean: Tensor, guide: Tensor) -> tuple[float, Tensor, Tensor]:
    """Regress the painting on the guide in small windows: the error, the gain and the rest."""
    guide_mean = _blur(guide, 2)
    covariance = _blur(painting * guide, 2) - mean * guide_mean
    variance = _blur(guide * guide, 2) - guide_mean**2
    gain = _blur((covariance / (variance + 1e-4)).clamp(0, 2), 1.5)
    rest = painting - gain * guide
    error = (painting - mean) - gain * (guide - guide_mean)
    return error.square().mean().item(), gain, rest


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


def keep_colors(painting: Tensor, content: Tensor) -> Tensor:
    """The painting's luminance with the content's colours."""
    return (content + (luminance(painting) - luminance(content))).clamp_(0, 1)
