"""What the networks see of a cut-out, so that its clear pixels count for nothing."""

import math
import random

from PIL import Image, ImageChops

from stylevar.utils.images import flatten

_LARGEST_SIDE = 4096  # no method works on more


def filled(image: Image.Image) -> Image.Image:
    """In RGB, on a ground of shifted copies of its opaque part, which have that part's statistics.

    A drawing of thin lines goes on white, because the paper between its lines is part of its look.
    """
    if image.mode == "RGB" or not _is_solid(image):
        return flatten(image)
    image = image.reduce(math.ceil(max(image.size) / _LARGEST_SIDE))
    ground, draws = image.convert("RGB"), random.Random(0)
    known = image.getchannel("A").point([0] * 128 + [255] * 128)
    while known.getextrema() == (0, 255):
        shift = (draws.randrange(image.width), draws.randrange(image.height))
        ground = Image.composite(ground, ImageChops.offset(ground, *shift), known)
        known = ImageChops.lighter(known, ImageChops.offset(known, *shift))
    return ground


def trimmed(image: Image.Image) -> Image.Image:
    """Without its clear margin."""
    return image.crop(image.getbbox()) if image.mode == "RGBA" and _is_solid(image) else image


def _is_solid(image: Image.Image) -> bool:
    """Whether most of what shows lies in wholly opaque cells of a coarse grid."""
    opacity = image.getchannel("A")
    cells = opacity.resize((24, 24), Image.Resampling.BOX, opacity.getbbox()).tobytes()
    return 2 * sum(cell for cell in cells if cell >= 250) > sum(cells)
