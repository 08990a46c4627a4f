"""One run of `stylevar generalize`: a classifier on some domains, with one way of mixing."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.baselines.classifier import Classifier
from stylevar.models.baselines.mixing import EFDMix, MixStyle, Partners
from stylevar.models.options import RESNET18
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.resnet import make_resnet
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.checkpoint import fingerprint, restore_section
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.domains import Domains, LabelledSet
from stylevar.utils.data.loader import Loader
from stylevar.utils.data.splits import held_out_images
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, require_positive
from stylevar.utils.seeds import derive_seed

MixingName = Literal["none", "mixstyle", "efdmix"]
Sample = tuple[Tensor, int]

_LAYERS = {"none": nn.Identity, "mixstyle": MixStyle, "efdmix": EFDMix}


@dataclass
class ClassifierConfig(RunConfig):
    """What the runs of one comparison share."""

    weights: str | None = RESNET18
    """An ImageNet ResNet: a file, a URL or a timm model on Hugging Face. Null starts afresh."""
    width: int = 64
    """First-stage channels of the ResNet-18 that starts afresh."""
    size: int = 224
    """Side of the images."""
    augment: Augment = field(default_factory=Augment)
    stages: tuple[int, ...] = (1, 2, 3)
    """The ResNet's stages after which styles are mixed."""
    probability: float = 0.5
    """Chance that a layer mixes a batch."""
    alpha: float = 0.1
    """A sample's share of its own style is drawn from Beta(alpha, alpha)."""
    partners: Partners | None = None
    """Unset: crossdomain with several source domains, else random."""
    micro_batch_size: int = 64
    """Images per pass in scoring. Training takes a batch whole, because it mixes across it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.data) == 1, "give one --data folder, laid out as domain/class/image")
        require(not self.split_by, "split_by is for triplets, and has no meaning here")
        require_positive(self, "width", "alpha", "val_fraction")
        require_between(self, 32, 1024, "size")
        require_between(self, 0, 1, "probability")
        require(self.batch_size % 2 == 0, f"batch_size must be even, not {self.batch_size}")
        require(set(self.stages) <= {1, 2, 3}, f"stages must be from 1 to 3, not {self.stages}")


@dataclass
class ClassifierRun(ClassifierConfig):
    method: MixingName = "none"
    sources: tuple[str, ...] = ()


class ClassifierTrainer(Trainer[Sample]):
    """It never sees a domain beyond `config.sources`, so `best.pth` cannot be chosen on one."""

    kind, best_by, higher_is_better = "ClassifierTrainer", "accuracy", True

    def __init__(self, config: ClassifierRun, world: World, domains: Domains) -> None:
        super().__init__(config, world)
        self.config, self.classes = config, domains.classes
        self.micro_batch_size = config.batch_size
        items = [item for source in config.sources for item in domains.items[source]]
        names = {item.path: item.name for item in items}
        paths = held_out_images(names, config.settle_split(), config.revision < 2)
        held_out = [item for item in items if item.path in paths]
        self.items = sorted(set(items) - set(held_out))
        where = f"{Path(config.data[0])}: {', '.join(config.sources)}"
        require(held_out, f"{where}: no image is held out for validation; raise val_fraction")
        self.train_set = LabelledSet(self.items, config.size, config.augment)
        self.val_set = LabelledSet(held_out, config.size, Augment())
        self.partners = config.partners or ("crossdomain" if config.sources[1:] else "random")
        several = len({item.domain for item in self.items}) > 1
        require(several or self.partners == "random", f"{where}: crossdomain needs two domains")
        if config.weights:
            backbone = load_backbone(config.weights)
            require("ResNet" in backbone.kind, f"{config.weights}: is not a ResNet")
            self.identity["starting weights"] = fingerprint(backbone.state_dict())
        trunk = backbone.stack if config.weights else make_resnet(config.width, 2)
        mixing = _LAYERS[config.method](self.partners, config.probability, config.alpha)
        self.model = Classifier(trunk, len(self.classes), mixing, config.stages).to(self.device)
        self.optimizer = Optimizer(self.model, config.optim, world)

    def batches(
        self, loader: Loader[Sample], config: RunConfig, first_step: int
    ) -> Iterator[list[Sample]]:
        """For cross-domain partners each half of a batch comes from one domain."""
        if self.partners == "random":
            return super().batches(loader, config, first_step)
        by_domain: dict[str, list[int]] = {}
        for index, item in enumerate(self.items):
            by_domain.setdefault(item.domain, []).append(index)

        def draw(step: int) -> list[tuple[int, int]]:
            rng = random.Random(derive_seed(config.seed, "domains", step))
            halves = rng.sample(list(by_domain.values()), 2)
            picks = [i for half in halves for i in rng.choices(half, k=config.batch_size // 2)]
            return [(index, rng.getrandbits(63)) for index in picks]

        return loader.load(map(draw, itertools.count(first_step)))

    def step(self, batch: list[Sample], step: int, lr: float) -> dict[str, float]:
        torch.manual_seed(derive_seed(self.config.seed, "mixing", step))
        self.model.train(len(batch) > 1)  # BatchNorm needs two, and the others may be unreadable
        return self.update_on_mean_loss(batch, self._losses, lr)

    def _losses(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        images = torch.stack([image for image, _ in samples]).to(self.device)
        labels = torch.tensor([label for _, label in samples], device=self.device)
        with mixed_precision(self.device, self.dtype):
            logits = self.model(images)
        losses = F.cross_entropy(logits, labels, reduction="none")
        return {"loss": losses, "accuracy": logits.argmax(1) == labels}

    def measure(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        self.model.eval()
        return self._losses(samples)

    def export(self) -> dict[str, Any]:
        return {"classifier": {"classes": self.classes, "weights": dict(self.model.state_dict())}}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        restore_section(self.model, checkpoint["classifier"])
