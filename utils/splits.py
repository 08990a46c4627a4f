"""The one rule that divides items between training and validation."""

import unicodedata

from stylevar.utils.seeds import derive_seed


def is_held_out(name: str, fraction: float) -> bool:
    """Whether the item called `name` is among the `fraction` that is never trained on.

    The answer does not depend on the other items, and what is held out at one fraction is also
    held out at every larger one. Names are normalised because macOS decomposes accents.
    """
    return derive_seed("split", unicodedata.normalize("NFC", name)) < fraction * 2**63
