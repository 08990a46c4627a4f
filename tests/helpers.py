"""Stand-in weights, small models and small data sets for the tests."""

import contextlib
import functools
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from reference.synthetic_weights import synthetic_state_dict
from safetensors.torch import load_file

from stylevar.cli import main
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored
from stylevar.models.checkpoints.load import build_pipeline, read_model
from stylevar.models.pipeline import Pipeline
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "reference"
EXAMPLES = ROOT / "data" / "examples"
FAULTS = ROOT / "tests" / "faults"
CPU = torch.device("cpu")


def reference_weights(layout, salt=""):
    return synthetic_state_dict(REFERENCE / "keys" / f"{layout}.tsv", salt)


@functools.cache
def reference(name):
    return load_file(REFERENCE / f"{name}.safetensors")


def reference_image(role):
    return reference("images")[role][None] / 255


def tiny_pipeline(seed=0, **architecture):
    """A 16 px model with four scales, in which every weight affects the output."""
    torch.manual_seed(seed)
    sizes = {"vocab_size": 32, "latent_channels": 4, "scales": (1, 2, 3, 4)}
    tokenizer = VQVAE(
        TokenizerConfig(
            width=8,
            multipliers=(1, 1, 2),
            blocks=1,
            norm_groups=2,
            scale_convs=(0, 0, 1, 1),
            **sizes,
        )
    )
    defaults = {"depth": 2, "width": 16, "heads": 2, "encoder_width": 4, "encoder_blocks": 1}
    config = TransformerConfig(
        blend_weights=(0.2, 0.4, 0.6, 0.8), **defaults | architecture, **sizes
    )
    transformer = StyleVAR(config)
    with torch.no_grad():
        tokenizer.quantizer.codebook.normal_(std=0.1)
        for name, parameter in transformer.named_parameters():
            if name.endswith(("embedding", "value_bias")):
                parameter.normal_(std=0.5)
    return Pipeline(transformer.eval(), tokenizer.eval())


def load_pipeline(ckpt, vae_ckpt, device, dtype):
    path = catalog.locate(ckpt)
    return build_pipeline(read_model(path, vae_ckpt), path, device, dtype)


def picture(seed, size=(48, 40)):
    """Smooth random colours."""
    coarse = np.random.RandomState(seed).randint(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def make_triplets(root, count):
    """A data set laid out and named as OmniStyle is, five styles to a content image."""
    for folder in ("content", "style", "OmniStyle-150K"):
        (root / folder).mkdir(parents=True)
    for item in range(count):
        content, style = f"park_A park {item // 5}.png", f"s{item % 5}.jpeg.jpg"
        images = picture(item // 5), picture(100 + item % 5)
        images[0].save(root / "content" / content)
        images[1].save(root / "style" / style)
        Image.blend(*images, 0.5).save(root / "OmniStyle-150K" / f"{content}&&{style}.png")
    return root


def make_domains(root, domains):
    """Seven cats and seven dogs in each domain."""
    for place, domain in enumerate(domains):
        for label, name in enumerate(("cat", "dog")):
            (folder := root / domain / name).mkdir(parents=True)
            for index in range(7):
                picture(100 * place + 10 * label + index).save(folder / f"{index}.png")
    return root


def read_metrics(out_dir):
    return [json.loads(line) for line in (out_dir / "metrics.jsonl").read_text().splitlines()]


def run(*argv):
    """Run the `stylevar` command in this process."""
    main([str(word) for word in argv])


def failure(*argv):
    """The one line with which the command refuses `argv`."""
    with pytest.raises(SystemExit) as stop:
        run(*argv)
    message = stop.value.code
    assert isinstance(message, str) and message.startswith("error: ") and "\n" not in message
    return message


def smoke(stage, data, out_dir, *flags):
    """The command line of a short training run."""
    config = ROOT / "configs" / "smoke" / f"{stage.removeprefix('train-')}.yaml"
    folders = data if isinstance(data, list) else [data]
    return [
        str(w)
        for w in (stage, "--config", config, "--data", *folders, "--out_dir", out_dir, *flags)
    ]


def from_tiny(path):
    """Flags that make the SFT smoke config start from a tiny model."""
    return ["--ckpt", path, "--vae_ckpt", "null", "--model.width", 16]


def save_tiny_model(path, seed=0, **architecture):
    pipeline = tiny_pipeline(seed, **architecture)
    networks = (
        Network(m.config, m.state_dict()) for m in (pipeline.transformer, pipeline.tokenizer)
    )
    Stored(*networks).write(path, released_layout=False)
    return path


def tensors_in(contents, prefix=""):
    """Every tensor of a checkpoint's nested dicts, by its path."""
    if isinstance(contents, torch.Tensor):
        return {prefix: contents}
    if not isinstance(contents, dict):
        return {}
    return {
        k: t
        for name, part in contents.items()
        for k, t in tensors_in(part, f"{prefix}/{name}").items()
    }


def difference(first, second):
    """The mean absolute difference of two PIL images, in levels."""
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@contextlib.contextmanager
def serve(handler):
    """A web server on loopback, and its address."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
