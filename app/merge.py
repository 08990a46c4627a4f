"""`stylevar merge`, also `scripts/merge_grpo_lora.py`: bake an adapter into its base."""

from dataclasses import dataclass
from pathlib import Path

from stylevar.models.checkpoints import catalog, released
from stylevar.models.checkpoints.merge import merge_adapter
from stylevar.utils.config import parse_config
from stylevar.utils.errors import require
from stylevar.utils.files import check_output


@dataclass
class MergeCommand:
    """Merge a LoRA checkpoint into the model that it was trained on."""

    sft_ckpt: str = ""
    """The base: mini, sft, grpo or a path."""
    grpo_ckpt: str = ""
    """The checkpoint with the adapter, which records its own rank and alpha."""
    out: str = ""
    """The file to write: the released layout for the paper's architecture, else this project's."""


def main(argv: list[str]) -> None:
    config = parse_config(MergeCommand, argv, "stylevar merge")
    require(all(vars(config).values()), "give --sft_ckpt, --grpo_ckpt and --out")
    base, adapter, out = (
        catalog.locate(config.sft_ckpt),
        catalog.locate(config.grpo_ckpt),
        Path(config.out),
    )
    check_output(out, [base, adapter])
    merged, verified = merge_adapter(base, adapter)
    assert merged.transformer is not None
    merged.write(out, released_layout=released.fits_released_layout(merged.transformer.config))
    print(f"Wrote {out}: {merged.note}")
    if not verified:
        print(f"{adapter} has no fingerprint of its base, so only the shapes could be checked")
