"""Keeping a user's words as they are in a document."""

import re


def markdown_text(text: str) -> str:
    """Escape a name, so that it shows as typed."""
    return re.sub(r"([\\`*_\[\]<>|~$&])", r"\\\1", " ".join(text.split()))
