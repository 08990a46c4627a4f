"""The `stylevar` command. Each subcommand's module is imported only when it is run."""

import argparse
import importlib
import sys

from stylevar.utils.errors import run_command

COMMANDS = {
    "stylize": ("stylize", "repaint a photograph in a reference image's style"),
    "ui": ("ui.server", "the same in a web page on this machine"),
    "download": ("download", "fetch the released checkpoints"),
    "prepare": ("prepare", "unpack, check, shrink and tokenize a data set"),
    "make-triplets": ("make_triplets", "paint a training set's targets with any method"),
    "train-tokenizer": ("train.extras.tokenizer", "train the VQ-VAE on folders of images"),
    "sft": ("train.extras.sft_options", "stage 1: supervised fine-tuning of the transformer"),
    "grpo": ("train.train_grpo", "stage 2: fine-tune a LoRA adapter on a reward"),
    "polish": ("train.extras.polish", "beyond the paper: train on the reward's gradient"),
    "train-upscaler": ("train.extras.upscaler", "beyond the paper: train the second stage"),
    "merge": ("merge", "bake a LoRA adapter into its base"),
    "export": ("export", "rewrite a checkpoint for sharing, or in the released layout"),
    "train-decoder": ("train.extras.decoder", "train the decoder of AdaIN, EFDM or a variant"),
    "eval": ("eval.eval_grpo", "score models and baselines, and make the paper's tables"),
    "generalize": ("generalize", "compare MixStyle and EFDMix on domains not trained on"),
    "check": ("check", "try this machine, and write a report to paste into a bug"),
    "bench": ("bench", "time each job at the paper's size, on stand-in weights"),
}
_TO_SAVE_MEMORY = {
    "stylize": "lower --batch_size, or --size for a baseline",
    "prepare": "lower --workers, or tokenize with --device cpu",
    "sft": "lower --micro_batch_size, or add --activation_checkpointing",
    "grpo": "lower --micro_batch_size or --rollout_batch_size, or add --activation_checkpointing",
    "eval": "lower --batch_size or --size",
    **dict.fromkeys(["generalize", "bench"], "lower --batch_size"),
    **dict.fromkeys(
        ["train-tokenizer", "train-decoder", "train-upscaler", "polish"], "lower --micro_batch_size"
    ),
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="stylevar", description="Style transfer with StyleVAR.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    module, advice = f"stylevar.{COMMANDS[name][0]}", _TO_SAVE_MEMORY.get(name)
    run_command(lambda flags: importlib.import_module(module).main(flags), argv[1:], advice)
