"""What the bundled model's recipe adds: the texture teacher, the critic and polishing."""

import pytest
import torch
from helpers import failure, picture, read_metrics, run, smoke, tensors_in, tiny_pipeline

from stylevar.models.baselines.color import transfer_palette
from stylevar.models.baselines.texture import transfer_texture
from stylevar.train.extras.critic import Critic
from stylevar.utils.checkpoint import read_file
from stylevar.utils.images import to_tensor


def roughness(images, dim):
    return images.diff(dim=dim).abs().mean().item()


def test_the_texture_teacher_takes_the_direction_of_the_grain():
    torch.manual_seed(0)
    content = 0.8 * to_tensor(picture(0, (64, 64)))[None] + 0.2 * torch.rand(1, 3, 64, 64)
    stripes = torch.rand(1, 3, 64, 1).expand(-1, -1, -1, 64)
    plain, ours = (teach(content, stripes) for teach in (transfer_palette, transfer_texture))
    assert roughness(plain, 2) == pytest.approx(roughness(plain, 3), rel=0.2)
    assert roughness(ours, 2) > 1.5 * roughness(ours, 3)


@pytest.mark.parametrize("seed", range(3))
def test_the_texture_teacher_leaves_an_image_in_its_own_style_and_bears_flat_ones(seed):
    image = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(seed))
    assert (transfer_texture(image, image) - image).abs().max() < 0.02
    flat = torch.full_like(image, seed / 2)
    assert transfer_texture(flat, image).isfinite().all()
    torch.testing.assert_close(transfer_texture(image, flat), flat, atol=1e-3, rtol=0)


def test_each_of_the_critics_losses_reaches_only_its_own_side():
    critic, drawn = Critic([4]), torch.randn(2, 4, 8, 8, requires_grad=True)
    sides = [drawn, critic.heads[0][0].weight]
    for own, loss in enumerate(critic.losses([drawn], [torch.randn(2, 4, 8, 8)])):
        gradients = torch.autograd.grad(loss.sum(), sides, allow_unused=True)
        assert gradients[own].abs().sum() > 0 and gradients[1 - own] is None


def test_composing_the_codes_gives_the_last_sum():
    quantizer = tiny_pipeline().tokenizer.quantizer
    tokens = torch.randint(32, (2, 3, quantizer.scales.length))
    composed = quantizer.compose(quantizer.codebook[tokens])
    torch.testing.assert_close(composed, quantizer.replay(tokens).sums[-1])


def test_a_fine_tuned_tokenizer_keeps_its_codes_and_resumes_with_its_critic(
    unpaired, networks, tmp_path
):
    flags = ["--ckpt", "mini", "--perceptual_network", networks / "resnet18.pth"]
    flags += ["--perceptual_weight", 1, "--texture_weight", 1, "--adversarial_weight", 0.1]
    flags += ["--batch_size", 1, "--val_items", 1]
    for out, steps in (("a", 3), ("b", 1), ("b", 3)):
        folders = ["--data", *unpaired, "--out_dir", tmp_path / out]
        run("train-tokenizer", *folders, *flags, "--max_steps", steps, "--dtype", "float32")
    first, second = (read_file(tmp_path / out / "latest.pth") for out in "ab")
    torch.testing.assert_close(tensors_in(first), tensors_in(second), rtol=0, atol=0)
    run("export", "--ckpt", "mini", "--out", tmp_path / "mini.pth")
    start = read_file(tmp_path / "mini.pth")["tokenizer"]["weights"]
    changed = {k for k, t in first["tokenizer"]["weights"].items() if not t.equal(start[k].float())}
    assert {name.split(".")[0] for name in changed} >= {"encoder", "decoder"}
    assert not any(name.startswith("quantizer.") for name in changed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_polishing_reaches_every_weight_and_follows_the_reward(
    unpaired, tiny, tmp_path, dtype, monkeypatch
):
    redness = []
    for sign in (1, -1):
        monkeypatch.setattr(
            "stylevar.train.extras.polish.load_reward",
            lambda *_, sign=sign: lambda outputs, _: sign * 100 * outputs[:, :, 0].mean((2, 3)),
        )
        out = tmp_path / str(sign)
        run(*smoke("polish", unpaired, out, "--ckpt", tiny, "--dtype", dtype, "--optim.lr", 0.02))
        redness.append(-sign * read_metrics(out)[-1]["val_loss"])
    assert redness[0] > redness[1] + 0.5
    before, after = (read_file(p)["transformer"]["weights"] for p in (tiny, out / "latest.pth"))
    unchanged = [name for name in before if before[name].equal(after[name])]
    assert all("running_" in name or "num_batches" in name for name in unchanged)


def test_polishing_an_adapter_on_the_real_reward_resumes(unpaired, tiny, networks, tmp_path):
    flags = ["--ckpt", tiny, "--lora_rank", 2, "--reward.networks.vgg", networks / "resnet18.pth"]
    for out, steps in (("a", 4), ("b", 2), ("b", 4)):
        run(*smoke("polish", unpaired, tmp_path / out, *flags, "--max_steps", steps))
    first, second = (read_metrics(tmp_path / out)[-1] for out in "ab")
    assert first == second and first["grad_norm"] > 0


def test_polishing_refuses_a_reward_without_a_gradient(unpaired, tiny, tmp_path):
    command = smoke("polish", unpaired, tmp_path, "--ckpt", tiny, "--reward.name", "l1")
    assert "content_style" in failure(*command)
