"""Baking a trained adapter into the model that it was trained on."""

import dataclasses
from pathlib import Path

import torch

from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.load import whole_transformer
from stylevar.models.stylevar import ADAPTED_LAYERS
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.data.history import merged
from stylevar.utils.errors import InputError, naming, require


def merge_adapter(base_path: Path, adapter_path: Path) -> tuple[Stored, bool]:
    """The plain model that an adapter and its base make, and whether that base could be verified.

    A wrong or already merged base is refused.
    """
    base, tuned = read_stored(base_path), read_stored(adapter_path, find_base=False)
    if (adapter := tuned.adapter) is None:
        already = " (it is already merged)" if tuned.note else ""
        raise InputError(f"{adapter_path}: holds no LoRA adapter{already}")
    identity = fingerprint(adapter.weights)
    with naming(base_path):
        config, base_weights = whole_transformer(base)
        require(identity not in base.note, f"already has {adapter_path} merged into it")
        _check_base(base, tuned, base_path.name, adapter_path)
    # An adapter that was merged during its training comes with the base that it changed.
    weights = tuned.transformer.weights if tuned.transformer else dict(base_weights)
    with naming(adapter_path):
        config, folded = whole_transformer(Stored(Network(config, weights), adapter=adapter))
    step = f"merged adapter {identity} ({adapter_path.name}) into {base_path.name}"
    merged_model = dataclasses.replace(
        base,
        transformer=Network(config, dict(folded)),
        tokenizer=tuned.tokenizer or base.tokenizer,
        adapter=None,
        sampling=tuned.sampling if adapter.base else base.sampling,  # the authors' record none
        bases=[base_path, *base.bases],
        history=merged(base.history, tuned.history),
        note="; ".join(filter(None, [base.note, step])),
    )
    return merged_model, bool(adapter.base or tuned.transformer)


def _check_base(base: Stored, tuned: Stored, base_name: str, adapter_path: Path) -> None:
    assert base.transformer is not None and tuned.adapter is not None
    was_merged = bool(base.note or base.adapter)
    wrong = f"is not the model that {adapter_path} was trained on"
    wrong += "; it already has an adapter merged into it" if was_merged else ""
    if tuned.adapter.base:
        require(base.fingerprint() == tuned.adapter.base, wrong)
        return
    # The authors' files have no fingerprint. They name their base, and the whole form repeats
    # its frozen tensors.
    require(not was_merged or tuned.adapter.base_name == base_name, wrong)
    for name, tensor in tuned.transformer.weights.items() if tuned.transformer else ():
        if not name.removesuffix(".weight").endswith(ADAPTED_LAYERS) and "_encoder." not in name:
            own = base.transformer.weights.get(name)
            require(own is not None and torch.equal(own.float(), tensor.float()), wrong)
