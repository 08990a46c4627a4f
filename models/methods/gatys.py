"""Gatys, Ecker and Bethge: optimise the pixels to match content maps and Gram matrices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from stylevar.models.methods.base import Method, Request, weighted_sum
from stylevar.models.options import Controls, GatysOptions
from stylevar.models.perceptual.backbone import gram, load_backbone, relative_error
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.seeds import generator


class Gatys(Method[Tensor, list[Tensor]]):
    """Runs in float32 whatever is asked, because L-BFGS fails on rounded gradients.

    Each loss is relative to its target's energy, so that one set of weights serves any backbone.
    """

    def __init__(self, options: GatysOptions, size: int, device: torch.device) -> None:
        self.options, self.size, self.device = options, size, device
        self.backbone = load_backbone(options.backbone, average_pooling=True).to(device)
        self.layer_weights = options.layer_weights or self.backbone.layers.style_weights
        self.label = f"Gatys ({self.backbone.kind})"

    def identity(self) -> dict[str, Any]:
        backbone = fingerprint(self.backbone.state_dict())
        return dataclasses.asdict(self.options) | {"backbone": backbone, "size": self.size}

    def encode_content(self, image: Tensor) -> Tensor:
        return image

    def encode_style(self, image: Tensor) -> list[Tensor]:
        return [gram(maps) for maps in self.backbone(image, self.backbone.layers.style)]

    def paint(self, requests: Sequence[Request], controls: Controls) -> list[Tensor]:
        beta = self.options.beta * 10 ** (1.5 * controls.strength)
        return [self._optimise(request, beta) for request in requests]

    def _optimise(self, request: Request, beta: float) -> Tensor:
        options, layers, content = self.options, self.backbone.layers, request.content
        grams = [weighted_sum(g, request.weights) for g in zip(*request.styles, strict=True)]
        terms = zip(layers.style, self.layer_weights, grams, strict=True)
        style = {name: (weight / sum(self.layer_weights), g) for name, weight, g in terms if weight}
        content_maps = self.backbone(content, [layers.content])[0]
        noise = 0.5 + 0.1 * torch.randn(content.shape, generator=generator(request.seed, "gatys"))
        start = content if options.start == "content" else noise.to(content)
        image = start.clone(memory_format=torch.contiguous_format).requires_grad_()
        lbfgs = torch.optim.LBFGS(
            [image],
            max_iter=options.steps,
            max_eval=options.steps,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def evaluate() -> Tensor:
            own, *maps = self.backbone(image, [layers.content, *style])
            loss = options.alpha * relative_error(own, content_maps)
            for layer, (weight, target) in zip(maps, style.values(), strict=True):
                loss = loss + beta * weight * relative_error(gram(layer), target)
            roughness = image.diff(dim=2).square().mean() + image.diff(dim=3).square().mean()
            overflow = (image - image.clamp(0, 1)).square().mean()
            # Summed over pixels, so that L-BFGS's absolute tolerances do not stop it early.
            loss = (loss.sum() + options.smoothness * roughness + 100 * overflow) * image.numel()
            lbfgs.zero_grad()
            loss.backward()
            bar.update()
            return loss.detach()

        with tqdm(total=options.steps, desc="Gatys", leave=False, delay=1) as bar:
            lbfgs.step(evaluate)
        return image.detach()[0].clamp(0, 1)
