"""Invariants of the transformer, the sampler and the adapter."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_pipeline
from torch.testing import assert_close

from stylevar.models.attention import BlendedAttention
from stylevar.models.sampling import Sampling, candidates, pick
from stylevar.models.scales import PAPER_SCALES, Scales
from stylevar.models.style_attention import StyleAttention
from stylevar.models.stylevar import ADAPTED_LAYERS, ADDITIONS
from stylevar.models.tokenizer.autoencoder import Upsample
from stylevar.train.grpo.loss import panw_weights
from stylevar.utils.device import mixed_precision
from stylevar.utils.lora import Adapter


def pairs(count=2, seed=0):
    return torch.rand(2, count, 3, 16, 16, generator=torch.Generator().manual_seed(seed))


def trained_adapter(model):
    adapter = Adapter(model, ADAPTED_LAYERS, rank=3, alpha=6, seed=0)
    for factor in adapter.weights().values():
        factor.normal_(std=0.2)
    return adapter


def logits_for(pipeline, tokens, conditions=None):
    model, quantizer = pipeline.transformer, pipeline.tokenizer.quantizer
    conditions = conditions or pipeline.conditions(*pairs())
    return model(conditions, quantizer.target_input(quantizer.replay(tokens)), model.blend())


def some_tokens(seed=0):
    return torch.randint(32, (2, 3, 30), generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("added", [(), ADDITIONS])
def test_cached_decoding_equals_teacher_forcing(seed, added, monkeypatch):
    pipeline, seen = tiny_pipeline(seed, **dict.fromkeys(added, True)), []
    model, conditions = pipeline.transformer, pipeline.conditions(*pairs(seed=seed))
    trained_adapter(model)
    monkeypatch.setattr(
        "stylevar.models.sampling.pick",
        lambda logits, *rest: seen.append(logits) or pick(logits, *rest),
    )
    pyramid = pipeline.sample(conditions, [1, 2], group_size=3)
    assert_close(torch.cat(seen, 2), logits_for(pipeline, pyramid.tokens, conditions))


@pytest.mark.parametrize("scale", range(3))
@pytest.mark.parametrize("added", [(), ADDITIONS])
def test_tokens_affect_only_later_scales(scale, added):
    pipeline, tokens = tiny_pipeline(**dict.fromkeys(added, True)), some_tokens()
    span, changed = pipeline.transformer.scales.spans[scale], tokens.clone()
    changed[..., span] = (changed[..., span] + 1) % 32
    before, after = logits_for(pipeline, tokens), logits_for(pipeline, changed)
    assert torch.equal(before[:, :, : span.stop], after[:, :, : span.stop])
    assert not torch.allclose(before[:, :, span.stop :], after[:, :, span.stop :])


def test_a_content_skip_of_zeros_is_neutral():
    plain, skipping = tiny_pipeline(), tiny_pipeline(content_skip=True)
    skipping.tokenizer = plain.tokenizer
    zeros = {"content_skip.weight": torch.zeros(16, 4)}
    skipping.transformer.load_state_dict(plain.transformer.state_dict() | zeros)
    assert torch.equal(logits_for(plain, some_tokens()), logits_for(skipping, some_tokens()))


def test_activation_checkpointing_gives_the_same_gradients():
    gradients = []
    for checkpointing in (False, True):
        pipeline = tiny_pipeline()
        model, inputs = pipeline.transformer, torch.randn(2, 1, 29, 4)
        keep = torch.tensor([[[1.0, 0], [2, 2]], [[0, 1], [2, 0]]])
        model(
            pipeline.conditions(*pairs()), inputs, model.blend(), keep, checkpointing
        ).std().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_close(*gradients)


def test_a_pairs_draws_do_not_depend_on_its_batch():
    pipeline, (content, style) = tiny_pipeline(), pairs(3)
    together = pipeline.generate(content, style, [5, 6, 7])
    assert_close(pipeline.generate(content[2:], style[2:], [7]), together[2:])
    assert not torch.allclose(pipeline.generate(content[2:], style[2:], [8]), together[2:])


def test_strength_shifts_and_clamps_the_blend_weights():
    model = tiny_pipeline().transformer
    assert model.blend(0.25).unique().tolist() == pytest.approx([0.45, 0.65, 0.85, 0.99])
    assert model.blend(-0.5).unique().tolist() == pytest.approx([0.01, 0.1, 0.3])


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(0, 1), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(2, 1), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(0, 0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(3, 0.75), [0, 4 / 7, 0, 3 / 7]),  # top-p applies to what top-k has left
        (Sampling(900, 1, 0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (Sampling(900, 1e-6), [0, 1, 0, 0]),
        (Sampling(temperature=0), [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_truncated_distribution(sampling, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log()
    assert candidates(logits, sampling).softmax(0).tolist() == pytest.approx(expected, abs=1e-6)
    noise = torch.rand(1, 20000, 4, generator=torch.Generator().manual_seed(0))
    draws = pick(logits.repeat(1, 20000, 1), noise, sampling)
    assert (draws[0].bincount(minlength=4) / 20000).tolist() == pytest.approx(expected, abs=0.012)


def test_upsampling_equals_nearest_then_convolution():
    layer, x = Upsample(3), torch.randn(2, 3, 5, 7)
    assert_close(layer(x), layer.conv(F.interpolate(x, scale_factor=2)))


def test_the_quantizer_ignores_mixed_precision():
    quantizer, latent = tiny_pipeline().tokenizer.quantizer, torch.randn(2, 16, 4) / 5
    with mixed_precision(latent.device, torch.bfloat16):
        mixed = quantizer.encode(latent)
    assert_close(mixed, quantizer.encode(latent), rtol=0, atol=0)


def test_mixed_precision_gives_no_gradient_to_kernel_weights_that_see_only_padding():
    model = tiny_pipeline().transformer
    kernel = model.style_encoder[-2][0].conv1.weight
    for seed in range(20):
        with mixed_precision(kernel.device, torch.bfloat16):
            vectors = model.summarize(model.style_encoder, pairs(4, seed)[0])
        (gradient,) = torch.autograd.grad(vectors.square().sum(), kernel)
        assert gradient.count_nonzero() == gradient[..., 1, 1].count_nonzero() > 0


def test_a_new_adapter_is_neutral_a_disabled_one_absent_and_merging_exact():
    pipeline, tokens = tiny_pipeline(), some_tokens()
    base = logits_for(pipeline, tokens)
    adapter = Adapter(pipeline.transformer, ADAPTED_LAYERS, rank=3, alpha=6, seed=0)
    assert_close(logits_for(pipeline, tokens), base)
    for factor in adapter.weights().values():
        factor.normal_(std=0.2)
    adapted = logits_for(pipeline, tokens)
    assert not torch.allclose(adapted, base, atol=1e-2)
    with adapter.disabled():
        assert_close(logits_for(pipeline, tokens), base)
    with adapter.folded(torch.float32):
        assert_close(logits_for(pipeline, tokens), adapted)
    adapter.merge(seed=1)
    assert_close(logits_for(pipeline, tokens), adapted)
    with adapter.disabled():
        assert_close(logits_for(pipeline, tokens), adapted)


def test_panw_weights_are_the_papers():
    weights = panw_weights(Scales(PAPER_SCALES), 0.7)
    assert math.isclose(weights.sum(), 1, rel_tol=1e-6)
    assert [weights[0], weights[-1]] == pytest.approx([0.03367, 0.000694], rel=1e-3)
    assert_close(panw_weights(Scales(PAPER_SCALES), 0), torch.full((680,), 1 / 680))


@pytest.mark.parametrize("seed", range(3))
def test_attention_is_its_equation(seed):
    torch.manual_seed(seed)
    layer, counts, blend = BlendedAttention(8, 2), [1, 4], torch.tensor([0.2, 0.9])
    torch.nn.init.normal_(layer.value_bias)
    target, content, style = torch.randn(3, 5, 8)
    queries = layer.queries(torch.stack([content, style])[None], counts)

    def attention(token, seen):
        keys, values = layer.key_value(target[:seen]).chunk(2, 1)
        heads = zip(
            *(x.chunk(2, -1) for x in (layer.query(token), keys, values + layer.value_bias)),
            strict=True,
        )
        return torch.cat(
            [(4 * F.cosine_similarity(q[None], k)).softmax(0) @ v for q, k, v in heads]
        )

    wanted = [
        layer.proj(a * attention(style[i], seen) + (1 - a) * attention(content[i], seen))
        for i, (a, seen) in enumerate([(0.2, 1)] + [(0.9, 5)] * 4)
    ]
    assert_close(layer(target[None, None], queries, blend, None)[0, 0], torch.stack(wanted))


def test_style_attention_reads_the_styles_tokens_of_each_scale():
    torch.manual_seed(0)
    layer, (target, style) = StyleAttention(8, 1), torch.randn(2, 5, 8)
    keys, values = layer.key_value(style).chunk(2, 1)
    wanted = [
        (4 * F.cosine_similarity(layer.query(token)[None], keys[own])).softmax(0) @ values[own]
        for token, own in zip(target, [slice(1)] + [slice(1, 5)] * 4, strict=True)
    ]
    found = layer(target[None, None], layer.memory(style[None], [1, 4]))
    assert_close(found[0, 0], layer.proj(torch.stack(wanted)))


def test_the_attention_temperature_stops_at_100():
    layer = BlendedAttention(8, 2)
    layer.log_temperature.data.fill_(10)
    for queries in layer.queries(torch.randn(1, 2, 3, 8), [3])[0]:
        assert_close(queries.norm(dim=-1), torch.full((1, 2, 3), 100.0))


def test_drop_path_drops_each_branch_by_its_own_factor():
    block, streams, style = (
        tiny_pipeline().transformer.blocks[0],
        torch.randn(2, 2, 1, 16),
        torch.randn(2, 1, 1, 16),
    )
    whole, dropped = (
        block.prepare(streams, style, [1], keep).modulation
        for keep in (None, torch.tensor([[0, 2.0]] * 2))
    )
    assert not dropped.attention_gate.any() and torch.equal(dropped.mlp_gate, 2 * whole.mlp_gate)


def test_token_noise_is_in_units_of_the_residual():
    quantizer, latent = tiny_pipeline().tokenizer.quantizer, torch.randn(50, 16, 4) / 10
    noise, first = torch.randn(50, 30, 4), latent.mean(1, keepdim=True)
    disturbed = first + first.square().mean(-1, keepdim=True).sqrt() * noise[:, :1]
    assert torch.equal(quantizer.encode(latent, noise).tokens[:, :1], quantizer.nearest(disturbed))
