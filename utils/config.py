"""Turning a config dataclass into flags and YAML keys."""

import dataclasses
from argparse import ArgumentError
from typing import TypeVar

from jsonargparse import ArgumentParser

from stylevar.utils.errors import InputError

Config = TypeVar("Config")


def parse_config(schema: type[Config], argv: list[str], prog: str) -> Config:
    """Build `schema` from its defaults, `--config FILE` and flags. Unknown keys are errors.

    Flags override the file wherever they stand, and a list is given as `--name A B`.
    """
    assert dataclasses.is_dataclass(schema)
    parser = ArgumentParser(prog=prog, description=schema.__doc__, exit_on_error=False)
    parser.add_argument("--config", action="config", help="A YAML file of these settings.")
    lists = [field for field in dataclasses.fields(schema) if field.type == list[str]]
    parser.add_class_arguments(schema, skip={field.name for field in lists}, as_group=False)
    for field in lists:
        parser.add_argument(f"--{field.name}", type=str, nargs="+", default=[], **field.metadata)
    try:
        values = parser.instantiate(parser.parse_args(_config_first(argv)))
    except ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from error
    values.pop("config", None)
    return schema(**values)


def _config_first(argv: list[str]) -> list[str]:
    files, flags = [], []
    words = iter(argv)
    for word in words:
        if word == "--config":
            files += [word, next(words, "")]
        else:
            (files if word.startswith("--config=") else flags).append(word)
    return files + flags
