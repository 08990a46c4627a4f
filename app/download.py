"""`stylevar download`: the released checkpoints, from Hugging Face."""

import argparse

from stylevar.models.checkpoints import catalog
from stylevar.utils.errors import require
from stylevar.utils.hub import fetch


def main(argv: list[str]) -> None:
    known = ", ".join(catalog.RELEASED)
    parser = argparse.ArgumentParser(
        prog="stylevar download", description=f"Fetch released files into {catalog.download_dir()}."
    )
    parser.add_argument("names", nargs="*", default=["sft", "grpo"], help=f"any of {known}")
    names = parser.parse_args(argv).names
    for name in names:
        require(name in catalog.RELEASED, f"no released file is called {name!r}; there are {known}")

    for name in dict.fromkeys(["vae", *names]):  # every model needs the VQ-VAE
        print(fetch(*catalog.RELEASED[name], catalog.download_dir()))
