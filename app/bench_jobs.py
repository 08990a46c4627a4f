"""The jobs that `stylevar bench` times, and the stand-in weights and images that they run on."""

import dataclasses
import itertools
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchvision
from PIL import Image

from stylevar.eval import eval_grpo
from stylevar.jobs import Job
from stylevar.models.baselines.decoder import DecoderConfig, make_decoder
from stylevar.models.checkpoints.format import Network, Stored
from stylevar.models.initialize import initialize
from stylevar.models.options import GatysOptions
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.settings import Settings
from stylevar.stylizer import Stylizer
from stylevar.train.grpo.reward import RewardConfig
from stylevar.train.train_grpo import GRPOConfig, GRPOTrainer
from stylevar.train.train_sft import SFTConfig, SFTTrainer
from stylevar.train.trainer import Trainer
from stylevar.utils.allocator import keep_freed_memory
from stylevar.utils.checkpoint import fingerprint, model_section, write_checkpoint, write_file
from stylevar.utils.config import Config, parse_config
from stylevar.utils.data.datasets import Preprocess, open_pairs
from stylevar.utils.data.loader import Loader
from stylevar.utils.device import pick_device
from stylevar.utils.distributed import World
from stylevar.utils.images import save_image, to_image

_TRIPLETS = 16


class Timed(NamedTuple):
    """A call to time, and how many of which thing it does."""

    call: Callable[[], object]
    amount: int
    unit: str


@dataclass
class BenchJobs:
    """Builds each job on the files in `folder`. Every call of a job gets images that are new."""

    folder: Path
    depth: int
    batch_size: int
    group_size: int
    device: str
    dtype: Any
    compile: bool = False

    def write_stand_ins(self) -> None:
        """Random weights of the real shapes, and triplets of the real data sets' size."""
        stored = stand_in_model(self.depth)
        stored.write(self.folder / "model.pth", released_layout=False)
        vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
        write_file(vgg.state_dict(prefix="features."), encoder := self.folder / "vgg.pth")
        known = fingerprint(load_backbone(str(encoder)).state_dict())
        config = DecoderConfig(rule="adain", encoder=str(encoder), encoder_fingerprint=known)
        section = model_section(config, make_decoder(config).state_dict())
        write_checkpoint({"decoder": section}, self.folder / "decoder.pth")
        for role, item in itertools.product(("content", "style", "target"), range(_TRIPLETS)):
            save_image(_picture(1024), self.folder / "data" / role / f"{item}.png")

    def image(self) -> Timed:
        stylizer, pictures = self._stylizer(), _pictures()
        return Timed(lambda: stylizer(next(pictures), next(pictures)), 1, "image")

    def mini(self) -> Timed:
        """The bundled model with its upscaler, at 512 px."""
        stylizer, pictures = (
            Stylizer.from_pretrained("mini", None, self.device, self.dtype),
            _pictures(),
        )
        return Timed(lambda: stylizer(next(pictures), next(pictures)), 1, "image")

    def batch(self) -> Timed:
        return self._batch(own_styles=True)

    def one_style(self) -> Timed:
        return self._batch(own_styles=False)

    def sft(self) -> Timed:
        config = SFTConfig(**self._run_settings())
        return Timed(self._steps(SFTTrainer(config, self._world())), self.batch_size, "sample")

    def grpo(self, recipe: str = "grpo") -> Timed:
        """With a pixel reward, so that no reward network's time is counted."""
        changes: dict[str, Any] = {"group_size": self.group_size, "reward": RewardConfig("l1")}
        config = dataclasses.replace(
            packaged_recipe(GRPOConfig, recipe), **self._run_settings(), **changes
        )
        trainer = GRPOTrainer(config, self._world())
        return Timed(self._steps(trainer, pairs=1), self.group_size, "rollout")

    def grpo_fast(self) -> Timed:
        return self.grpo("grpo_fast")

    def adain(self) -> Timed:
        return self._baseline("adain", self.folder / "decoder.pth")

    def efdm(self) -> Timed:
        return self._baseline("efdm", self.folder / "decoder.pth")

    def gatys(self) -> Timed:
        """At its defaults but for the size, which is the model's. A quick check takes few steps."""
        options = GatysOptions(str(self.folder / "vgg.pth"))
        options.steps = None if self.depth >= 16 else 4
        return self._baseline("gatys", None, gatys=options, size=256)

    def evaluation(self) -> Timed:
        """The whole command, loading included, with the two VGG losses and SSIM."""
        out = self.folder / "eval"
        flags = {"ckpt": self.folder / "model.pth", "omnistyle_root": self.folder / "data"}
        flags |= {"networks.vgg": self.folder / "vgg.pth", "out_dir": out}
        argv = [f"--{name}={value}" for name, value in flags.items()] + self._precision_flags()
        argv += ["--val_fraction=1", f"--num={min(self.batch_size, _TRIPLETS)}"]

        def call() -> None:
            eval_grpo.main([*argv, "--metrics", "style_loss", "content_loss", "ssim"])
            shutil.rmtree(out)

        return Timed(call, min(self.batch_size, _TRIPLETS), "item")

    def loader(self) -> Timed:
        dataset = open_pairs([self.folder / "data"], Preprocess(256), 0)[0]
        loader = Loader(dataset, self._world(), SFTConfig.workers)
        return Timed(lambda: list(loader.fixed(4, _TRIPLETS)), _TRIPLETS, "triplet")

    def cold_start(self) -> Timed:
        """`stylevar stylize` in a new process."""
        files = {"content": "data/content/0.png", "style": "data/style/0.png", "out": "out.png"}
        flags = [f"--{flag}={self.folder / name}" for flag, name in files.items()]
        flags += [f"--ckpt={self.folder / 'model.pth'}", *self._precision_flags()]
        command = [sys.executable, "-m", "stylevar", "stylize", *flags]
        return Timed(lambda: subprocess.run(command, check=True, capture_output=True), 1, "command")

    def _stylizer(self) -> Stylizer:
        return Stylizer.from_pretrained(
            self.folder / "model.pth", None, self.device, self.dtype, compile=self.compile
        )

    def _batch(self, own_styles: bool) -> Timed:
        stylizer, pictures = self._stylizer(), _pictures()

        def call() -> list[Image.Image]:
            count = self.batch_size if own_styles else 1
            styles = itertools.cycle([stylizer.read_style(next(pictures)) for _ in range(count)])
            contents = [stylizer.read_content(next(pictures)) for _ in range(self.batch_size)]
            return list(stylizer.run([Job(c, [next(styles)]) for c in contents], Settings()))

        return Timed(call, self.batch_size, "image")

    def _baseline(self, method: str, ckpt: Path | None, **options: Any) -> Timed:
        stylizer = Stylizer.from_pretrained(
            ckpt, None, self.device, self.dtype, method=method, **options
        )
        pictures = _pictures()
        return Timed(lambda: stylizer(next(pictures), next(pictures)), 1, "image")

    def _run_settings(self) -> dict[str, Any]:
        paths = {"data": [str(self.folder / "data")], "ckpt": str(self.folder / "model.pth")}
        return paths | {
            "out_dir": "unused",
            "val_fraction": 0,
            "dtype": self.dtype,
            "compile": self.compile,
        }

    def _steps(self, trainer: Trainer[Any], pairs: int | None = None) -> Callable[[], object]:
        keep_freed_memory(all_of_it=trainer.device.type == "cpu")
        size, steps = pairs or self.batch_size, itertools.count(1)
        batches = Loader(trainer.train_set, trainer.world, 1).shuffled(size, 0, 0)
        ready = itertools.cycle(list(itertools.islice(batches, 4)))  # the loader is timed apart
        return lambda: trainer.step(next(ready), next(steps), 1e-5)

    def _world(self) -> World:
        return World(pick_device(self.device))

    def _precision_flags(self) -> list[str]:
        return [f"--device={self.device}", f"--dtype={self.dtype}"]


def packaged_recipe(schema: type[Config], name: str) -> Config:
    """The settings in `configs/NAME.yaml`."""
    path = files("stylevar.configs") / f"{name}.yaml"
    return parse_config(schema, ["--config", str(path), "--data", "unused"], name)


def stand_in_model(depth: int) -> Stored:
    """Random weights of the real shapes. A shallow model has a narrow tokenizer."""
    torch.manual_seed(0)
    model = StyleVAR(TransformerConfig(depth, 64 * depth, depth))
    initialize(model, quick_start=True)
    torch.nn.init.normal_(
        model.head.weight, std=model.config.width**-0.5
    )  # so that it has opinions
    tokenizer = VQVAE(TokenizerConfig(width=160 if depth >= 16 else 32))
    torch.nn.init.normal_(tokenizer.quantizer.codebook, std=0.1)
    return Stored(
        Network(model.config, model.state_dict()), Network(tokenizer.config, tokenizer.state_dict())
    )


def _picture(side: int) -> Image.Image:
    """Smooth colours under a little noise, which compresses about as a photograph does."""
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 12, 12), side, mode="bicubic")[0]
    return to_image(smooth + 0.03 * torch.rand(3, side, side))


def _pictures() -> Iterator[Image.Image]:
    """Endless 512 px images that cost next to nothing to make: windows on a larger one."""
    whole = _picture(1024)
    for left, top in itertools.cycle(itertools.product(range(0, 512, 7), range(0, 512, 37))):
        yield whole.crop((left, top, left + 512, top + 512))
