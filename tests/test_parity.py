"""The networks reproduce what the released code computed on the same stand-in weights."""

import pytest
import torch
from helpers import CPU, load_pipeline, reference, reference_image, reference_weights
from torch.testing import assert_close

from stylevar.models.sampling import Sampling
from stylevar.models.stylevar import Encoded

LAYOUTS = {"small": ("stylevar_d2", "vae_ch32"), "full": ("stylevar_d20", "vae_ch160")}


@pytest.fixture(scope="module", params=["small", pytest.param("full", marks=pytest.mark.slow)])
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    paths = [folder / f"{layout}.pth" for layout in LAYOUTS[request.param]]
    for path in paths:
        torch.save(reference_weights(path.stem), path)
    pipeline = load_pipeline(*paths, CPU, torch.float32)
    for path in paths:
        path.unlink()
    return pipeline, reference(f"stylevar_{request.param}")


def close(ours, saved, atol=1e-4):
    assert_close(ours.flatten(), saved.flatten(), atol=atol, rtol=1e-4)


def saved_tokens(saved, name):
    return saved[name].long().view(1, -1)


def thumbnail(images):
    return images[..., ::4, ::4] * 2 - 1


def conditions_from(pipeline, saved):
    """Built from the saved tokens, so that a flip at a near tie cannot carry over."""
    quantizer, model = pipeline.tokenizer.quantizer, pipeline.transformer
    encoded = [
        Encoded(
            quantizer.condition_features(quantizer.replay(saved_tokens(saved, f"{role}_tokens"))),
            model.summarize(encoder, reference_image(role)),
        )
        for role, encoder in (("content", model.content_encoder), ("style", model.style_encoder))
    ]
    return model.conditions(*encoded)


def teacher_forced(pipeline, saved):
    model, target_input = pipeline.transformer, saved["teacher_input"].view(1, 1, 679, 32)
    logits = model(conditions_from(pipeline, saved), target_input, model.blend())[:, 0]
    chosen = saved_tokens(saved, "target_tokens")[..., None]
    return logits, logits.log_softmax(-1).gather(-1, chosen)


def test_latent(case):
    pipeline, saved = case
    close(pipeline.tokenizer.encode(reference_image("target")).mT, saved["target_latent"])


@pytest.mark.parametrize("role", ["content", "style", "target"])
def test_tokens(case, role):
    pipeline, saved = case
    quantizer, expected = pipeline.tokenizer.quantizer, saved_tokens(saved, f"{role}_tokens")
    latent = pipeline.tokenizer.encode(reference_image(role))
    residuals = quantizer.residuals(latent, quantizer.replay(expected))
    ours = quantizer.nearest(residuals)
    distances = [(residuals - quantizer.codebook[t]).square().sum(-1) for t in (ours, expected)]
    assert_close(*distances, atol=2e-4, rtol=0)  # any flip is at a near tie
    assert (ours != expected).sum() <= 2
    if torch.equal(ours, expected):
        assert torch.equal(quantizer.encode(latent).tokens, expected)


def test_features_and_reconstruction(case):
    pipeline, saved = case
    quantizer = pipeline.tokenizer.quantizer
    content = quantizer.replay(saved_tokens(saved, "content_tokens"))
    target = quantizer.replay(saved_tokens(saved, "target_tokens"))
    close(quantizer.condition_features(content), saved["content_features"])
    close(quantizer.target_input(target), saved["teacher_input"])
    close(thumbnail(pipeline.tokenizer.decode(target.sums[-1])), saved["reconstruction"])


def test_start_and_style_vectors(case):
    pipeline, saved = case
    close(pipeline.encode_content(reference_image("content")).vector, saved["start_vector"])
    close(pipeline.encode_style(reference_image("style")).vector, saved["style_vector"])


def test_teacher_forcing(case):
    logits, log_probs = teacher_forced(*case)
    close(logits[..., :16], case[1]["logits_first_16"])
    close(log_probs, case[1]["target_log_probs"])


def test_cached_greedy_decoding(case):
    pipeline, saved = case
    model, conditions = pipeline.transformer, conditions_from(pipeline, saved)
    pyramid = pipeline.sample(conditions, [0], Sampling(temperature=0))
    forced = model(conditions, pipeline.tokenizer.quantizer.target_input(pyramid), model.blend())
    chosen = forced.gather(-1, pyramid.tokens[..., None])
    close(chosen, forced.amax(-1))
    if "greedy_tokens" in saved:
        assert torch.equal(pyramid.tokens[0], saved_tokens(saved, "greedy_tokens"))
        close(thumbnail(pipeline.tokenizer.decode(pyramid.sums[-1])), saved["greedy_image"])


def test_adapter_in_the_form_saved_after_a_merge(released, tmp_path):
    weights = reference_weights("stylevar_d2") | reference_weights("stylevar_d2_lora4_only")
    wrapped = {
        name: weights[name.replace(".base_", ".")]
        for name in reference_weights("stylevar_d2_lora4_full")
    }
    torch.save({"model": wrapped, "args": {"lora_rank": 4, "lora_alpha": 8.0}}, tmp_path / "g.pth")
    vae = released / "vae_ch160v4096z32.pth"
    pipeline, saved = (
        load_pipeline(tmp_path / "g.pth", vae, CPU, torch.float32),
        reference("stylevar_small"),
    )
    close(teacher_forced(pipeline, saved)[1], saved["target_log_probs_with_lora"])


def test_bfloat16_stays_close(released):
    saved = reference("stylevar_small")
    exact, fast = (
        teacher_forced(load_pipeline(released / "sft.pth", None, CPU, dtype), saved)[0]
        for dtype in (torch.float32, torch.bfloat16)
    )
    divergence = (exact.softmax(-1) * (exact.log_softmax(-1) - fast.log_softmax(-1))).sum(-1)
    assert 0 < divergence.mean() < 1e-3
