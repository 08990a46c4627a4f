"""What a reader of a table must know, as the sentences below it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stylevar.eval.benchmarks import Benchmark
from stylevar.eval.config import EvalConfig
from stylevar.eval.held_out import check_unrecorded
from stylevar.eval.rows import Row
from stylevar.eval.saved_pictures import FolderRow
from stylevar.eval.scoring import Result
from stylevar.models.methods.base import Method
from stylevar.models.perceptual.measure import Measure

_PROTOCOLS = {
    "content": "Held-out items have content images that no method here is known to have seen.",
    "item": "Items are held out singly, so a method may have been trained on their content images.",
    "paper": "The paper's protocol: items come from whole folders, training items included, "
    "resizing is bilinear, and SSIM is zero-padded.",
}
_PUBLISHED_FID_COUNT = 800


def method_notes(
    methods: list[Method[Any, Any]], config: EvalConfig, roots: dict[str, Path], size: int
) -> list[str]:
    """A method that may have seen the items is refused."""
    paper, by = config.protocol == "paper", config.split_by or "content"
    triplets = bool(roots.keys() & {"omnistyle_root", "imagepulse_root"})
    held_out = not paper and (triplets or "coco_root" in roots)
    notes = [_PROTOCOLS["paper" if paper else by if triplets else "content"]] * (paper or held_out)
    if config.blend_weights:
        notes.append(
            f"StyleVAR uses the blend weights {', '.join(map(str, config.blend_weights))}."
        )
    if config.paint_size:
        notes.append(f"AdaIN, EFDM and Gatys paint at {config.paint_size} px and are resized.")
    for method, label in zip(methods, config.labels or [m.label for m in methods], strict=False):
        if method.fixed_size and method.size != size:
            notes.append(f"{label} draws at {method.size} px and was resized.")
        if method.unusual and not (paper or config.blend_weights):
            notes.append(f"{label} {method.unusual}.")
        if held_out:
            rule = (by if triplets else None, config.val_fraction, "coco_root" in roots)
            notes += check_unrecorded(label, method.history, *rule)
    return list(dict.fromkeys(notes))


def benchmark_note(
    benchmark: Benchmark, results: list[Result], unreadable: int, measures: list[Measure]
) -> str:
    count = len(benchmark.items) - unreadable
    contents, styles = (len(set(own)) for own in zip(*(r.origins for r in results), strict=True))
    lost = f", and {unreadable} unreadable ones left out" if unreadable else ""
    sentences = [
        f"{benchmark.name}: {count} items of {contents} contents and {styles} styles{lost}."
    ]
    for role in (role for role, own in (("content", contents), ("style", styles)) if own == 1):
        sentences.append(f"Any intervals hold only for that one {role}.")
    if not benchmark.paired and any(measure.against == "target" for measure in measures):
        sentences.append("The content stands in for the target.")
    if titles := " and ".join(measure.title for measure in measures if measure.of_set):
        sentences.append(f"The figures for {titles} are of {count} pictures.")
        sentences.append(
            "They fall as that count rises, so they cannot be compared with published ones."
            if count < _PUBLISHED_FID_COUNT
            else "Compare them only with those of as many pictures."
        )
    return " ".join(sentences + benchmark.notes)


def closing_notes(rows: Sequence[Row], size: int, hardware: str) -> list[str]:
    unverified = [row for row in rows if isinstance(row, FolderRow) and row.unverified]
    return [
        *(f"{r.unverified} pictures of {r.label} do not record their inputs." for r in unverified),
        f"Scored at {size} px. Seconds are for one image, warm, on {hardware}.",
        "Best is bold and second underlined. The controls at the end do not compete.",
    ]
