"""Whether outputs keep their own content and take their own style, pair by pair."""

import torch
from torch import Tensor

from stylevar.eval.benchmarks import Item
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.perceptual.content_style import describe, layouts, log_score, losses, palettes
from stylevar.utils.images import load_square


class Pairs:
    """The items' images, each (N, 3, size, size)."""

    def __init__(self, items: list[Item], size: int, device: torch.device) -> None:
        self.contents = torch.stack([load_square(item.content, size) for item in items]).to(device)
        self.styles = torch.stack([load_square(item.style, size) for item in items]).to(device)
        paths = [item.style for item in items]
        self.by_style = [
            [index for index, path in enumerate(paths) if path == style]
            for style in dict.fromkeys(paths)
        ]

    def resemblance(self, outputs: Tensor) -> dict[str, Tensor]:
        """Measures that need no network, each (N,)."""
        correlations = (layouts(outputs) @ layouts(self.contents).T).cpu()
        ours, theirs = (torch.stack(list(map(palettes, x))).cpu() for x in (outputs, self.styles))
        distances = torch.cdist(ours, theirs, p=1)
        return {
            "correlation": correlations.diagonal().clone(),
            "own content": _own_is_nearest(-correlations, 8),
            "palette distance": distances.diagonal().clone(),
            "own palette": _own_is_nearest(distances, 6),
        }


class Judges:
    """Networks, by label, that compare outputs with the images of `pairs`."""

    def __init__(self, sources: dict[str, str], pairs: Pairs, dtype: torch.dtype) -> None:
        self.pairs, device = pairs, pairs.contents.device
        self.backbones = {
            k: load_backbone(source).to(device, dtype) for k, source in sources.items()
        }
        self.content_maps: Tensor | None = None

    def losses(self, outputs: Tensor, content_weight: float) -> dict[str, Tensor]:
        """Each network's Gram loss by layer, (N, layers), and the first one's reward, (N,)."""
        values: dict[str, Tensor] = {}
        groups = self.pairs.by_style
        order = torch.tensor([index for group in groups for index in group]).argsort()
        for label, backbone in self.backbones.items():
            if self.content_maps is None:
                parts = self.pairs.contents.split(4)
                maps = [backbone(part, [backbone.layers.content])[0] for part in parts]
                self.content_maps = torch.cat(maps)
            errors = []
            for group in groups:
                both = describe(backbone, torch.cat([outputs[group], self.pairs.styles[group[:1]]]))
                ours, wanted = [x[:-1] for x in both], [x[-1:] for x in both]
                wanted[0] = ours[0] if values else self.content_maps[group]
                errors.append(losses(ours, wanted))
            by_pair = torch.cat(errors).cpu()[order]
            values.setdefault("reward", log_score(by_pair, content_weight))
            values[f"gram {label}"] = by_pair[:, 1:].clone()
        return values


def _own_is_nearest(distances: Tensor, among: int) -> Tensor:
    """1 for each row whose own column is nearer than those of the next pairs, else 0."""
    rivals = torch.stack([distances.roll(-k, 1).diagonal() for k in range(1, among)])
    return (distances.diagonal() < rivals.amin(0)).float()
