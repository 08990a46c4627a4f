"""StyleVAR: repaint a photograph in a reference image's style."""

from typing import TYPE_CHECKING, Any

from stylevar.utils.errors import InputError

if TYPE_CHECKING:
    from stylevar.stylizer import Stylizer

__all__ = ["InputError", "Stylizer"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `stylevar --help` does not wait for PyTorch.
    if name == "Stylizer":
        from stylevar.stylizer import Stylizer

        return Stylizer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
