"""`stylevar merge`, also `scripts/merge_grpo_lora.py`: bake an adapter into its base."""

from dataclasses import dataclass
from pathlib import Path

from stylevar.models.checkpoints import catalog, released
from stylevar.models.checkpoints.merge import merge_adapter
from stylevar.utils.checkpoint import check_model_output
from stylevar.utils.config import parse_config
from stylevar.utils.errors import require


@dataclass
class MergeCommand:
    """Merge a LoRA checkpoint into the model that it was trained on."""

    sft_ckpt: str = ""
    """The base: mini, sft, grpo or a path."""
    grpo_ckpt: str = ""
    """The checkpoint with the adapter, which records its own rank and alpha."""
    out: str = ""
    """The file to write: the released layout for the paper's architecture, else this project's."""
    overwrite: bool = False
    """Replace that file if it exists."""


def main(argv: list[str]) -> None:
    config = parse_config(MergeCommand, argv, "stylevar merge")
    require(
        config.sft_ckpt and config.grpo_ckpt and config.out,
        "give --sft_ckpt, --grpo_ckpt and --out",
    )
    base, adapter, out = (
        catalog.locate(config.sft_ckpt),
        catalog.locate(config.grpo_ckpt),
        Path(config.out),
    )
    merged, verified = merge_adapter(base, adapter)
    check_model_output(out, [adapter, *merged.bases], config.overwrite)
    assert merged.transformer is not None
    merged.write(out, released_layout=released.fits_released_layout(merged.transformer.config))
    print(f"Wrote {out}: {merged.note}")
    if not verified:
        print(f"{adapter} has no fingerprint of its base, so only the shapes could be checked")
