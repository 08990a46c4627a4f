"""The tables' 95% intervals cover the truth, in seeded simulations."""

from pathlib import Path

import numpy as np
import pytest

from stylevar.eval.intervals import estimate
from stylevar.eval.items import Item
from stylevar.eval.scoring import Result
from stylevar.eval.summary import summarize

GRID = [(content, style) for content in range(20) for style in range(40)]
DESIGNS = {
    "20 x 40 grid": GRID,
    "4 x 7 grid": [(content, style) for content, style in GRID if content < 4 and style < 7],
    "one content for each style": [(style % 20, style) for style in range(40)],
    "no image twice": [(item, item) for item in range(50)],
    "a few contents in most items": [(int(200 / (i + 1) ** 0.7), i % 60) for i in range(200)],
}


def draw(rng, pairs, spreads):
    """Values of mean 0, in which each content, each style and each item has an effect."""
    contents, styles = np.array(pairs).T
    effects = rng.normal(size=(3, 1000)) * np.array(spreads)[:, None]
    return effects[0, contents] + effects[1, styles] + effects[2, : len(pairs)]


@pytest.mark.parametrize("spreads", [(1, 1, 1), (1, 0.1, 0.3), (0.1, 1, 0.3), (0, 0, 1)], ids=str)
@pytest.mark.parametrize("design", DESIGNS)
def test_an_interval_covers_the_true_mean_and_is_not_needlessly_wide(design, spreads):
    rng, pairs = np.random.default_rng(0), DESIGNS[design]
    found = [estimate(draw(rng, pairs, spreads), *zip(*pairs, strict=True)) for _ in range(300)]
    assert np.mean([own.low <= 0 <= own.high for own in found]) >= 0.9
    exact = 2 * 1.96 * np.std([own.mean for own in found])
    assert (
        np.median([own.high - own.low for own in found]) < (2 if "4 x" in design else 1.35) * exact
    )


def results(method, pairs, values, run):
    item = Item("", Path(), Path())
    own = zip(pairs, values, strict=True)
    return [Result("set", item, pair, method, Path(), {"m": value}, run) for pair, value in own]


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 1)])
def test_a_paired_interval_covers_the_truth_over_images_and_training_seeds(seeds, seed_spread):
    rng, pairs, covered = np.random.default_rng(0), GRID[::3], []
    for _ in range(150):
        shared, scored = draw(rng, pairs, (5, 5, 5)), []
        for place, method in enumerate("ab"):
            values = shared + draw(rng, pairs, (1, 1, 1)) + 2 * place
            for seed in range(seeds):
                luck = seed_spread * rng.normal()
                scored += results(method, pairs, values + luck, seeds * place + seed)
        found = summarize(scored, {})[1]["set"]["b", "a"]["m"]
        covered.append(found.low <= 2 <= found.high)
    assert np.mean(covered) >= 0.9 and found.high - found.low < 8


def test_one_item_has_no_interval():
    assert estimate(np.ones(1), [0], [0]).low is None
