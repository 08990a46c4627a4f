"""Choosing a device, staying on it, and the compiled path."""

import functools
import subprocess
import sys
from unittest.mock import MagicMock

import pretend_cuda
import pytest
import torch
from helpers import CPU, EXAMPLES, failure, from_tiny, read_metrics, run, smoke, tiny_pipeline
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from stylevar import Stylizer, prepare
from stylevar.models.compiling import Captured
from stylevar.models.sampling import Sampling, decode, draw_noise
from stylevar.train.optim import Optimizer
from stylevar.utils import device as devices
from stylevar.utils import distributed

PAIR = ["--content", EXAMPLES / "content/coffee.jpg", "--style", EXAMPLES / "style/harvest.jpg"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture
def commands(tiny, triplets, unpaired, networks, tmp_path):
    resnet, out = networks / "resnet18.pth", tmp_path / "out"
    stylize = ["stylize", *PAIR, "--out", tmp_path / "out.png"]
    adain = ["--ckpt", networks / "adain_decoder.pth", "--size", 32]
    adain += ["--encoder", networks / "adain_vgg_normalised.pth"]
    reward = ["--reward.name", "content_style", "--reward.networks.vgg", resnet]
    short = ["--max_steps", 1, "--val_fraction", 0.3]
    return {
        "stylevar": [*stylize, "--match_colors", "--strength", -0.5],
        "strip": [*stylize, "--strip"],
        "efdm": [*stylize, *adain, "--method", "efdm"],
        "hm": [*stylize, *adain, "--method", "hm"],
        "gatys": [
            *stylize,
            "--method",
            "gatys",
            "--size",
            128,
            "--gatys.backbone",
            resnet,
            "--gatys.steps",
            6,
        ],
        "eval": [
            *("eval", "--ckpt", tiny, "--content", unpaired[0], "--style", unpaired[1], "--num", 1),
            *("--metrics", "ssim,gram_ratio,palette,cfsd,content_style", "--size", 32),
            *("--networks.vgg", resnet, "--networks.gram", resnet, "--out_dir", out),
        ],
        "prepare": ["prepare", "--data", triplets, "--out_dir", out, "--vae_ckpt", tiny],
        "sft": smoke(
            "sft",
            unpaired,
            out,
            *from_tiny(tiny),
            *short,
            "--teacher",
            "texture",
            "--token_noise",
            1,
        ),
        "grpo": smoke("grpo", unpaired, out, "--ckpt", tiny, *short, *reward),
        "polish": smoke(
            "polish",
            unpaired,
            out,
            "--ckpt",
            "mini",
            *short,
            *reward,
            "--batch_size",
            1,
            "--val_items",
            1,
            "--reward.upscaler",
            "mini",
        ),
        "tokenizer": smoke("train-tokenizer", unpaired, out, *short),
        "decoder": smoke("train-decoder", unpaired, out, "--encoder", resnet, *short),
        "upscaler": smoke(
            "train-upscaler",
            unpaired,
            out,
            "--part",
            "encoder",
            *short,
            "--network",
            networks / "vgg19_features.pth",
        ),
    }


NAMES = "stylevar strip efdm hm gatys eval prepare sft grpo polish tokenizer decoder upscaler"


@pytest.mark.parametrize("name", NAMES.split())
def test_no_command_mixes_devices(commands, name, monkeypatch, capsys):
    for module in (devices, distributed, prepare):
        monkeypatch.setattr(module, "pick_device", lambda _: pretend_cuda.CUDA)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a pretended card")
    monkeypatch.setattr(torch, "Generator", pretend_cuda.Generator)
    monkeypatch.setattr(Optimizer, "step", lambda *_: 1.0)
    with pretend_cuda.PretendCuda() as card:
        run(*commands[name], "--dtype", "float32")
    assert card.calls > 100 and "on a pretended card in float32" in capsys.readouterr().out


def test_the_pretence_catches_a_mix():
    with pretend_cuda.PretendCuda(), pytest.raises(RuntimeError, match="both cuda and cpu"):
        torch.ones(2).to("cuda") + torch.ones(2)


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize("name", NAMES.split())
def test_each_command_runs_on_cuda(commands, name, capsys):
    run(*commands[name], "--device", "cuda", "--dtype", "auto")
    assert torch.cuda.get_device_name() in capsys.readouterr().out


@needs_cuda
@pytest.mark.cuda
def test_the_check_passes_on_cuda_with_compiling(tmp_path):
    run("check", "--device", "cuda", "--depth", 2, "--out", tmp_path / "report.md")
    assert "compiled: KL" in (tmp_path / "report.md").read_text()


def test_labels_and_cached_tokens_never_use_tf32(commands, monkeypatch):
    allowed, forward = [], torch.nn.Conv2d.forward

    def watched(layer, x):
        if layer.in_channels == layer.out_channels == 4 and not torch.is_grad_enabled():
            allowed.append(torch.backends.cudnn.allow_tf32)
        return forward(layer, x)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", watched)
    run(*commands["prepare"])
    run(*commands["sft"], "--val_fraction", 0)
    assert allowed and not any(allowed) and torch.backends.cudnn.allow_tf32


def test_each_shape_is_captured_once_on_one_stream_and_pool(monkeypatch):
    captures = []
    for name in ("Stream", "graph_pool_handle", "CUDAGraph", "stream", "device", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: MagicMock())
    record = lambda graph, *shared, **_: captures.append((graph, *shared)) or MagicMock()  # noqa: E731
    monkeypatch.setattr(torch.cuda, "graph", record)
    captured = Captured(lambda x: x + 1, CPU)
    for size in [1, 2, 3, 4] * 2:
        captured(torch.zeros(size))
    assert [graph for graph, *_ in captures] == [own.graph for own in captured.graphs.values()]
    assert len(captures) == 4 and len({tuple(shared) for _, *shared in captures}) == 1


def test_a_missing_compiler_is_one_line_and_the_check_goes_on(tmp_path, monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler.")

    def timed(config, medians):
        assert not config.compile
        medians.update(sft=0.04, grpo=0.078, grpo_fast=0.02)
        return []

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=no_compiler))
    monkeypatch.setattr("stylevar.check.measure_jobs", timed)
    assert "C++ compiler" in failure("stylize", *PAIR, "--out", tmp_path / "o.png", "--compile")
    run("check", "--depth", 20, "--out", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "Going on without the compiled path" in report and "FAILED" not in report
    assert "`configs/sft.yaml`: 29.7 hours" in report and "`configs/grpo.yaml`: 11.6 days" in report


def test_the_check_reports_and_names_what_failed(tmp_path, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("stylevar.check.measure_jobs", out_of_memory)
    assert "speed" in failure("check", "--compile", "false", "--out", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "FAILED: OutOfMemoryError" in report and "per token" in report
    assert "stylevar download sft" in report


@pytest.fixture
def compiler(monkeypatch):
    """Tracing is the real one, and only the generation of code is left out."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend("eager")
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=counter))
    return counter


def check_compiled(device):
    eager, compiled = tiny_pipeline(), tiny_pipeline()
    for pipeline in (eager, compiled):
        pipeline.transformer.to(device).requires_grad_(False)
        pipeline.tokenizer.to(device).requires_grad_(False)
    compiled.compile()
    for seed in range(3):
        pair = torch.rand(2, 1, 3, 16, 16).to(device)
        with torch.no_grad(), torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            tokens = [p.sample(p.conditions(*pair), [seed]).tokens for p in (eager, compiled)]
            pictures = [p.generate(*pair, [seed]) for p in (eager, compiled)]
        assert torch.equal(*tokens)
        assert_close(*pictures, atol=1e-3, rtol=0)


def test_compiling_gives_the_same_tokens_and_happens_once(compiler):
    check_compiled(CPU)
    assert 0 < compiler.frame_count < 10


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.slow),
        pytest.param("cuda", marks=[needs_cuda, pytest.mark.cuda]),
    ],
)
def test_generated_code_gives_the_same_tokens(device):
    check_compiled(torch.device(device))


def test_the_whole_decoding_loop_is_one_graph(compiler):
    """So it never waits for the device, which a CUDA graph could not capture."""
    pipeline = tiny_pipeline(depth=1)
    model, conditions = pipeline.transformer, pipeline.conditions(*torch.rand(2, 1, 3, 16, 16))
    inputs = (
        model,
        pipeline.tokenizer.quantizer,
        conditions,
        model.blend(),
        draw_noise(model, [0], 2),
        Sampling(),
    )
    assert torch.equal(
        torch.compile(decode, fullgraph=True)(*inputs).tokens, decode(*inputs).tokens
    )
    assert compiler.frame_count == 1


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_compiled_training_takes_the_same_steps(compiler, stage, tiny, triplets, tmp_path):
    for flags in ([], ["--compile"]):
        start = from_tiny(tiny) if stage == "sft" else ["--ckpt", tiny]
        run(
            *smoke(
                stage,
                triplets,
                tmp_path / str(len(flags)),
                *start,
                "--max_steps",
                2,
                "--val_fraction",
                0,
                *flags,
            )
        )
    for eager, compiled in zip(*(read_metrics(tmp_path / name) for name in "01"), strict=True):
        assert compiled == pytest.approx(eager, rel=1e-4, abs=1e-6)
    assert compiler.frame_count > 0


@pytest.mark.parametrize(("build", "cause"), [(None, "has no CUDA"), ("13.0", "driver 535.1")])
def test_a_card_that_pytorch_cannot_use_is_reported(build, cause, tmp_path, monkeypatch, caplog):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GeForce RTX 4090, 535.1'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    devices.pick_device("cpu")
    assert not caplog.text
    devices.pick_device("auto")
    assert cause in caplog.text and "RTX 4090" in caplog.text and "pytorch.org" in caplog.text
    assert cause in failure("stylize", *PAIR, "--out", tmp_path / "o.png", "--device", "cuda")


@pytest.mark.parametrize("exhaust", [lambda *_: torch.empty(2**50), lambda *_: bytearray(2**60)])
def test_running_out_of_memory_names_the_setting(exhaust, commands, monkeypatch):
    monkeypatch.setattr(Optimizer, "accumulate", exhaust)
    assert "out of memory; lower --micro_batch_size" in failure(*commands["grpo"])


def test_a_library_call_leaves_the_allocator_alone(monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: pytest.fail("the allocator was tuned"))
    assert Stylizer.from_pretrained("mini").upscaler


def test_commands_import_where_windows_has_no_resource_module():
    code = "import torch, psutil, sys; sys.modules['resource'] = None; import stylevar.check"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_narrow_resnet_trains_on_a_processor_without_avx512(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    code = """if True:
        import torch
        from stylevar.models.resnet import make_resnet
        for side in (32, 64, 128) * 3:
            images = torch.rand(2, 3, side, side).contiguous(memory_format=torch.channels_last)
            make_resnet(4, 1)(images).square().sum().backward()
    """
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
