"""Made-up line art, hatching, flat colour, dots and strokes: bolder styles than most paintings."""

import math
import random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, ...]


def made_up_style(image: Image.Image, rng: random.Random) -> Image.Image:
    """A drawing of a random kind. The square `image` gives it its size, tones and shapes."""
    large = image.resize((2 * image.width,) * 2)  # drawn at twice the size for smooth edges
    draw = rng.choice([_line_art, _line_art, _hatching, _flat_colour, _dots, _strokes])
    pixels = np.asarray(draw(large, rng).resize(image.size, Image.Resampling.LANCZOS), np.float32)
    grain = np.random.default_rng(rng.getrandbits(63)).normal(size=(*image.size, 1))
    return Image.fromarray((pixels + rng.uniform(0, 5) * grain).clip(0, 255).astype(np.uint8))


def _colour(rng: random.Random) -> Colour:
    return tuple(round(255 * rng.betavariate(0.7, 0.7)) for _ in range(3))


def _paper_and_ink(rng: random.Random) -> tuple[Colour, Colour]:
    if rng.random() < 0.2:
        return _colour(rng), _colour(rng)
    light, dark, warmth = rng.randint(190, 255), rng.randint(0, 110), rng.choice([0, 0, 8, 20, 35])
    paper = (light, light - warmth // 2, light - 2 * warmth)
    ink = (dark + warmth, dark + warmth // 2, dark)
    return (paper, ink) if rng.random() < 0.9 else (ink, paper)


def _tones(image: Image.Image, blur: float) -> np.ndarray:
    """The blurred brightness, stretched to [0, 1]."""
    tones = np.asarray(image.convert("L").filter(ImageFilter.GaussianBlur(blur)), np.float32)
    return (tones - tones.min()) / max(np.ptp(tones), 1)


def _curve(
    rng: random.Random, x: float, y: float, angle: float, length: float
) -> list[tuple[float, float]]:
    points, turn = [(x, y)], rng.gauss(0, 0.08)
    for _ in range(max(round(length / 5), 1)):
        turn = 0.9 * turn + rng.gauss(0, 0.05)
        angle += turn
        x, y = x + 5 * math.cos(angle), y + 5 * math.sin(angle)
        points.append((x, y))
    return points


def _line_art(image: Image.Image, rng: random.Random) -> Image.Image:
    """Loose curves, some in bundles, as in a pen or pencil sketch."""
    (paper, ink), side = _paper_and_ink(rng), image.width
    pen = ImageDraw.Draw(sheet := Image.new("RGB", image.size, paper), "RGBA")
    width, length = rng.choice([1, 2, 2, 3, 4, 8]), rng.uniform(30, 200)
    for _ in range(round(rng.uniform(1, 7) ** 2 * (side / 256) ** 2) + 2):
        x, y, angle = rng.uniform(0, side), rng.uniform(0, side), rng.uniform(0, 2 * math.pi)
        gap, bundle = rng.uniform(2, 4) * width + 2, rng.choice([1, 1, 1, 4, 8])
        for line in range(bundle):
            start = (x - line * gap * math.sin(angle), y + line * gap * math.cos(angle))
            points = _curve(rng, *start, angle, length * rng.uniform(0.5, 1.5) / bundle**0.6)
            pen.line(points, (*ink, rng.randint(110, 255)), rng.randint(width, 2 * width), "curve")
    return sheet


def _hatching(image: Image.Image, rng: random.Random) -> Image.Image:
    """Lines that swell in the dark and bend with the shapes, as in an engraving."""
    tones, relief = _tones(image, rng.uniform(1, 4)), _tones(image, 16)
    down, across = np.indices(tones.shape, np.float32)
    period, inked = rng.uniform(6, 20), np.zeros(tones.shape, bool)
    for limit in (rng.uniform(0.5, 1.1), 0.4)[: rng.randint(1, 2)]:
        angle = rng.uniform(0, math.pi)
        phase = across * math.cos(angle) + down * math.sin(angle) + rng.uniform(0, 50) * relief
        inked |= abs(phase / period % 1 - 0.5) * 2 < 0.9 * (limit - tones)
    return Image.fromarray(np.array(_paper_and_ink(rng), np.uint8)[inked.astype(int)])


def _flat_colour(image: Image.Image, rng: random.Random) -> Image.Image:
    """A poster of a few inks: the image's shapes under some plain ones, perhaps outlined."""
    inks = [*_paper_and_ink(rng), *(_colour(rng) for _ in range(rng.randint(1, 4)))]
    rng.shuffle(inks)
    bands = (_tones(image, rng.uniform(2, 12)) * rng.uniform(0.9, len(inks) - 0.01)).astype(int)
    pen = ImageDraw.Draw(sheet := Image.fromarray(np.array(inks, np.uint8)[bands]))
    outline = rng.choice([0, 0, 3, 6, 12])
    for _ in range(rng.randint(0, 10)):
        circle = (*(rng.uniform(0, image.width) for _ in range(2)), rng.uniform(10, 90))
        shape = (rng.choice([3, 4, 4, 40]), rng.choice([0, rng.uniform(0, 360)]), rng.choice(inks))
        pen.regular_polygon(circle, *shape, outline="black" if outline else None, width=outline)
    return sheet


def _dots(image: Image.Image, rng: random.Random) -> Image.Image:
    return _dabs(image, rng, length=0)


def _strokes(image: Image.Image, rng: random.Random) -> Image.Image:
    return _dabs(image, rng, length=rng.uniform(3, 8))


def _dabs(image: Image.Image, rng: random.Random, length: float) -> Image.Image:
    """Marks near the image's own colours, `length` widths long, that follow its contours."""
    paper, ink = _paper_and_ink(rng)
    pen = ImageDraw.Draw(sheet := rng.choice([image.copy(), Image.new("RGB", image.size, paper)]))
    down, across = np.gradient(_tones(image, 20))
    angles, pixels = np.arctan2(across, -down), np.asarray(image)
    radius, scatter, mono = rng.uniform(2, 8), rng.uniform(5, 45), rng.random() < 0.2
    for _ in range(round(rng.uniform(0.1, 0.5) * (image.width / radius) ** 2 / (1 + length))):
        x, y, shade = rng.randrange(image.width), rng.randrange(image.width), rng.gauss(0, scatter)
        varied = (level + shade + rng.gauss(0, scatter / 2) for level in pixels[y, x].tolist())
        colour = ink if mono else tuple(min(max(round(level), 0), 255) for level in varied)
        size = radius * rng.uniform(0.6, 1.1) / (1 + mono)
        pen.ellipse((x - size, y - size, x + size, y + size), colour)
        if length:
            pen.line(_curve(rng, x, y, angles[y, x], 2 * radius * length), colour, round(2 * size))
    return sheet
