"""Turning a config dataclass into flags and YAML keys."""

import dataclasses
from argparse import ArgumentError
from typing import TypeVar, get_args, get_origin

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
    lists = [field for field in dataclasses.fields(schema) if get_origin(field.type) is list]
    switches = [field.name for field in dataclasses.fields(schema) if field.type in (bool, bool | None)]
    parser.add_class_arguments(schema, skip={field.name for field in lists}, as_group=False)
    for field in lists:
        assert field.default_factory is not dataclasses.MISSING
        kind, default = get_args(field.type)[0], field.default_factory()
        parser.add_argument(
            f"--{field.name}", type=kind, nargs="+", default=default, **field.metadata
        )
    try:
        values = parser.instantiate(parser.parse_args(_rearranged(argv, switches)))
    except ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from error
    values.pop("config", None)
    return schema(**values)


def _rearranged(argv: list[str], switches: list[str]) -> list[str]:
    """Put config files before the flags, and give a bare `--switch` its value."""
    files, flags = [], []
    for previous, word, following in zip(["", *argv], argv, [*argv[1:], "--"], strict=False):
        if "--config" in (previous, word.partition("=")[0]):
            files.append(word)
        elif word[2:] in switches and word.startswith("--") and following.startswith("--"):
            flags.append(f"{word}=true")
        else:
            flags.append(word)
    return files + flags
