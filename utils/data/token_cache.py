"""Target tokens stored beside a prepared data set, so that SFT neither decodes nor encodes them."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from stylevar.utils.checkpoint import read_file, write_checkpoint
from stylevar.utils.data.layouts import Triplet
from stylevar.utils.identity import identify
from stylevar.utils.seeds import derive_seed


class TokenCache:
    """Shards under `tokens/<tokenizer's fingerprint>/`, so another tokenizer never reads them."""

    def __init__(self, root: Path, tokenizer: str) -> None:
        self.folder = root / "tokens" / tokenizer
        self.rows: dict[str, tuple[Tensor, int]] = {}
        for path in sorted(self.folder.glob("*.pth")):
            shard = read_file(path)
            self.rows |= {key: (shard["tokens"], row) for row, key in enumerate(shard["keys"])}

    def get(self, triplet: Triplet) -> Tensor | None:
        """The target's tokens, (length,), unless its file has changed since."""
        if not self.rows or (entry := self.rows.get(identify(triplet.target).own)) is None:
            return None
        return entry[0][entry[1]].long()

    def add(self, triplets: Sequence[Triplet], tokens: Tensor) -> None:
        """Write one shard."""
        keys = [identify(triplet.target).own for triplet in triplets]
        shard = {"keys": keys, "tokens": tokens.int().cpu()}
        write_checkpoint(shard, self.folder / f"{derive_seed(*keys):016x}.pth")
