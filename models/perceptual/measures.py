"""Loading a measure by its name."""

import copy
import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from stylevar.models.options import Networks
from stylevar.models.perceptual import field_metrics as field
from stylevar.models.perceptual import paper_metrics as paper
from stylevar.models.perceptual import unpaired_metrics as unpaired
from stylevar.models.perceptual.judges import Judges
from stylevar.models.perceptual.measure import Measure
from stylevar.utils.data.datasets import Batch
from stylevar.utils.errors import require
from stylevar.utils.identity import digest
from stylevar.utils.plugins import Plugin, load_plugin
from stylevar.utils.seeds import seeded_globally

_BUILT_IN: tuple[Callable[[Judges], Measure], ...] = (
    *(paper.style_loss, paper.content_loss, paper.lpips, paper.ssim, paper.dreamsim, paper.clip),
    *(paper.dino, paper.l1, unpaired.transfer, unpaired.gram_ratio, unpaired.dino_patch),
    *(unpaired.palette, unpaired.correlation, unpaired.content_style),
    *(field.artfid, field.fid, field.art_lpips, field.cfsd, field.csd),
)
MEASURES = {make.__name__: make for make in _BUILT_IN}


class Measures:
    """Measures that share their networks. One whose weights cannot be had raises `InputError`."""

    def __init__(self, networks: Networks, device: torch.device, padded_ssim: bool = False) -> None:
        self.judges, self.padded_ssim = Judges(networks, device), padded_ssim

    def load(self, name: str) -> Measure:
        """A built-in measure, or the user's `module:name`."""
        if ":" in name:
            return _own(load_plugin(name))
        self.judges.used.clear()
        padded = name == "ssim" and self.padded_ssim
        measure = paper.ssim(self.judges, padded) if padded else MEASURES[name](self.judges)
        used = self.judges.used.values()
        return dataclasses.replace(
            measure,
            name=name,
            substitute=" ".join(network.substitute for network in used).strip(),
            setup=digest([*(network.fingerprint for network in used), str(padded)]),
        )


def _own(plugin: Plugin) -> Measure:
    def compare(images: Tensor, batch: Batch) -> Tensor:
        with seeded_globally(0, images.device):
            values = plugin((len(images),), images.clone(), copy.deepcopy(batch))
        require(values.isfinite().all(), f"{plugin.name}: returned NaN or infinity")
        return values

    higher = bool(getattr(plugin.function, "higher_is_better", True))
    return Measure(plugin.name, compare, higher, "batch", name=plugin.name, setup=plugin.code)
