"""The model card of a saved folder, made from what the checkpoint records."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from stylevar.models.checkpoints import catalog
from stylevar.models.stylevar import ADDITIONS
from stylevar.utils.checkpoint import read_file
from stylevar.utils.data.history import HISTORY_KEY, UNKNOWN_STAGE, Stage, image_count
from stylevar.utils.hub import is_hub_id, repo_and_revision
from stylevar.utils.text import markdown_text

_STAGES = {
    "SFTTrainer": "Supervised fine-tuning",
    "GRPOTrainer": "GRPO",
    "PolishTrainer": "Polishing on a reward's gradient",
    "TokenizerTrainer": "Training of the VQ-VAE",
}


def model_card(sections: Mapping[str, Any], name: str) -> str:
    history = sections.get(HISTORY_KEY) or sections.get("decoder", {}).get("config", {}).get(
        "splits"
    )
    source = sections.get("adapter", {}).get("base_source", "")
    header = {"library_name": "stylevar", "pipeline_tag": "image-to-image", "license": "other"}
    header |= {"base_model": repo_and_revision(source)[0]} if is_hub_id(source) else {}
    stages = [f"{n}. {_described(stage)}" for n, stage in enumerate(history or [], 1)]
    parts = [
        f"---\n{yaml.safe_dump(header | {'tags': ['style-transfer']})}---",
        f"# {markdown_text(name)}",
        "This model repaints a photograph in a reference image's style, with the `stylevar` "
        "package. That is an implementation of [StyleVAR](https://arxiv.org/abs/2604.21052).",
        "## Use",
        *_use(sections, re.sub(r"[^\w.-]", "_", name)),
        "## Base",
        " ".join(_base(sections)),
        "## Training",
        "\n".join(stages) or "The checkpoint records no training.",
        "## Terms",
        " ".join(_terms(history or [])),
    ]
    return "\n\n".join(parts) + "\n"


def _use(sections: Mapping[str, Any], name: str) -> list[str]:
    flags, keywords = f"--ckpt {name}", f'"{name}"'
    if "decoder" in sections:
        rule = re.sub(r"\W", "", sections["decoder"]["config"]["rule"] or "adain")
        flags, keywords = f"{flags} --method {rule}", f'{keywords}, method="{rule}"'
    elif not sections.keys() & {"transformer", "adapter"}:
        flags, keywords = f"--upscaler {name}", f'upscaler="{name}"'
    return [
        "Give this folder's path, or its id on Hugging Face.",
        f"```bash\nstylevar stylize {flags} --content photo.jpg --style art.jpg --out out.png\n```",
        "```python\nfrom stylevar import Stylizer\n\n"
        f'Stylizer.from_pretrained({keywords})("photo.jpg", "art.jpg").save("out.png")\n```',
    ]


def _base(sections: Mapping[str, Any]) -> Iterator[str]:
    if adapter := sections.get("adapter"):
        base = markdown_text(adapter["base_source"] or adapter["base_name"])
        yield f"This is a LoRA adapter of {base}, whose fingerprint is {adapter['base']}."
        if not adapter["base_source"]:
            yield "That model must lie beside this folder."
    elif transformer := sections.get("transformer"):
        config = transformer["config"]
        count = sum(tensor.numel() for tensor in transformer["weights"].values()) / 1e6
        yield "This is a whole model, which needs no base."
        yield f"Its transformer has depth {config['depth']}, width {config['width']} and"
        yield f"{count:.1f}M parameters."
        if additions := [name for name in ADDITIONS if config.get(name)]:
            yield f"Beyond the paper it has {' and '.join(f'`{name}`' for name in additions)}."
        if note := sections.get("note"):
            yield f"Its record says: {markdown_text(note)}."
    elif "decoder" in sections:
        encoder = sections["decoder"]["config"]["encoder"]
        yield f"This is a decoder for the features of {markdown_text(encoder)}."
    else:
        yield "This is an upscaler, which redraws any method's picture at full size."


def _described(stage: Stage) -> str:
    if stage == UNKNOWN_STAGE:
        return "Training by other code, such as the authors', on images that are not recorded."
    images = f" on {count:,} source images" if (count := image_count(stage)) else ""
    name = _STAGES.get(stage.get("trainer", ""), "Training")
    return f"{name}{images}, with {stage['fraction']:.0%} held out."


def _terms(history: list[Stage]) -> Iterator[str]:
    bundled = [s for path in catalog.bundled_files() for s in read_file(path).get(HISTORY_KEY, [])]
    if any(stage in bundled for stage in history):
        yield "It derives from a bundled model, whose training photographs are for"
        yield "**non-commercial research and education only**. Treat these weights the same way."
    if UNKNOWN_STAGE in history:
        yield "It derives from weights that others trained, and their terms apply."
    yield "The terms of the images that it was trained on apply."
    yield "The code is under the Apache License 2.0, which does not cover these weights."
