"""Turning a config dataclass into flags and YAML keys."""

import dataclasses
import json
from argparse import ArgumentError
from typing import Any, TypeVar, get_args, get_origin

from jsonargparse import ArgumentParser, set_parsing_settings

from stylevar.utils.errors import InputError, require

Config = TypeVar("Config")


def parse_config(schema: type[Config], argv: list[str], prog: str) -> Config:
    """Build `schema` from its defaults, `--config FILE` and flags. Unknown keys are errors.

    Flags override the file wherever they stand. A list is given as `--name A B`, and in the file
    as a list or a single value. A bare `--switch` is true.
    """
    assert dataclasses.is_dataclass(schema)
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    usage = "%(prog)s [--config FILE] [--NAME VALUE ...]"
    parser = ArgumentParser(
        prog=prog, usage=usage, description=schema.__doc__, exit_on_error=False, parser_mode="yaml"
    )
    parser.add_argument("--config", action="config", help="A YAML file of these settings.")
    fields = {field.name: field for field in dataclasses.fields(schema)}
    lists = {name for name, field in fields.items() if get_origin(field.type) is list}
    for name in filter(lists.__contains__, fields):
        kind, default = fields[name].type, fields[name].default_factory()  # type: ignore[operator]
        either = kind | get_args(kind)[0]
        parser.add_argument(
            f"--{name}", type=either, default=default, metavar="A [B ...]", **fields[name].metadata
        )
    parser.add_class_arguments(schema, skip=set(lists), as_group=False)
    types = {f"--{name}": field.type for name, field in fields.items()}
    try:
        parsed = parser.parse_args(_rewritten(argv, types))
        _require_values(schema, parsed)
        values = parser.instantiate(parsed)
    except ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from error
    values.pop("config", None)
    for name in lists:
        values[name] = values[name] if isinstance(values[name], list) else [values[name]]
    return schema(**values)


def _require_values(schema: Any, parsed: Any, prefix: str = "") -> None:
    """The parser lets any key be empty, which only an optional one may be."""
    for field in dataclasses.fields(schema):
        value, name = parsed.get(field.name), prefix + field.name
        require(value is not None or type(None) in get_args(field.type), f"{name} needs a value")
        if dataclasses.is_dataclass(field.type):
            _require_values(field.type, value, f"{name}.")


def _rewritten(argv: list[str], types: dict[str, Any]) -> list[str]:
    """The words as the parser needs them: config files first, and one value for each flag."""
    groups: list[list[str]] = []
    for word in argv:
        if word.startswith("--") or not groups:
            groups.append(word.split("=", 1))
        else:
            groups[-1].append(word)
    words = []
    for flag, *values in sorted(groups, key=lambda group: group[0] != "--config"):
        kind = types.get(flag)
        if values and get_origin(kind) is list:
            values = [json.dumps(values, ensure_ascii=False)]
        elif not values and kind in (bool, bool | None):
            values = ["true"]
        words += [f"{flag}={values[0]}", *values[1:]] if values else [flag]
    return words
