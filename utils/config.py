"""Turning a config dataclass into flags and YAML keys."""

import dataclasses
import json
import os
from argparse import ArgumentError
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml
from jsonargparse import ArgumentParser, set_parsing_settings

from stylevar.utils.errors import InputError, require

Config = TypeVar("Config")
Precision = Literal["auto", "float32", "bfloat16"]


@dataclasses.dataclass(kw_only=True)
class Hardware:
    """Where a command computes."""

    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    dtype: Precision = "auto"
    """The heavy layers' precision. auto is bfloat16 where the hardware computes in it."""


def parse_config(schema: type[Config], argv: list[str], prog: str) -> Config:
    """Build `schema` from its defaults, `--config FILE` and flags. Unknown keys are errors.

    Flags override the file wherever they stand. A list is given as `--name A B`, and in the file
    as a list or a single value. A bare `--switch` is true. Both hold inside a group too.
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
    words = _rewritten(argv, dict(_flag_types(schema)))
    try:
        parsed = parser.parse_args(words)
        _require_values(schema, parsed)
        values = parser.instantiate(parsed)
        asks_for_keys = hasattr(schema, "given_keys")
        given = parser.parse_args(words, defaults=False).keys() if asks_for_keys else ()
    except ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from error
    values.pop("config", None)
    for name in lists:
        values[name] = values[name] if isinstance(values[name], list) else [values[name]]
    config = schema(**{name: _with_home(value) for name, value in values.items()})
    vars(config).update({"given_keys": frozenset(given)} if asks_for_keys else {})
    return config


def from_keywords(schema: type[Config], keywords: Mapping[str, Any]) -> Config:
    """Build `schema` from a Python caller's keywords. A group may be given as a dict."""
    types = {field.name: field.type for field in dataclasses.fields(schema)}  # type: ignore[arg-type]
    values = dict(keywords)
    for name, value in keywords.items():
        require(name in types, f"there is no keyword {name!r} here; there are {', '.join(types)}")
        if isinstance(group := types[name], type) and dataclasses.is_dataclass(group):
            require(isinstance(value, Mapping | group), f"{name} must be a dict, not {value!r}")
            values[name] = from_keywords(group, value) if isinstance(value, Mapping) else value
        elif isinstance(value, os.PathLike):
            values[name] = str(Path(value).expanduser().absolute())
    return schema(**values)


def _with_home(value: Any) -> Any:
    """Expand a leading `~/`, which no shell has done in a config file or after `--flag=`."""
    if isinstance(value, list):
        return list(map(_with_home, value))
    if dataclasses.is_dataclass(value):
        vars(value).update({name: _with_home(part) for name, part in vars(value).items()})
    at_home = isinstance(value, str) and (value == "~" or value.startswith(("~/", "~\\")))
    return str(Path(value).expanduser()) if at_home else value


def _packaged(name: str) -> str:
    """Outside a checkout, `configs/NAME` is the file that was installed with the package."""
    installed = Path(str(files("stylevar.configs")), name.removeprefix("configs/"))
    stands_in = name.startswith("configs/") and not Path("configs").exists() and installed.is_file()
    return str(installed) if stands_in else name


def _check_file(path: Path) -> None:
    """Refuse what the parser would misread: another encoding than UTF-8, or a repeated key."""
    try:
        nodes = [yaml.compose(path.read_text("utf-8-sig"), yaml.SafeLoader)]
    except UnicodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML: {' '.join(str(error).split())}") from error
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            keys = [str(key.value) for key, _ in node.value]
            twice = [key for key in keys if keys.count(key) > 1]
            require(not twice, f"{path}: gives {''.join(twice[:1])} twice")
            nodes += [value for _, value in node.value if value not in nodes]


def _require_values(schema: Any, parsed: Any, prefix: str = "") -> None:
    """The parser lets any key be empty, which only an optional one may be."""
    for field in dataclasses.fields(schema):
        value, name = parsed.get(field.name), prefix + field.name
        require(value is not None or type(None) in get_args(field.type), f"{name} needs a value")
        if dataclasses.is_dataclass(field.type):
            _require_values(field.type, value, f"{name}.")


def _flag_types(schema: Any, prefix: str = "--") -> Iterator[tuple[str, Any]]:
    """Each flag, at any depth, and its type without the `| None`."""
    for field in dataclasses.fields(schema):
        optional = type(None) in get_args(field.type)
        yield prefix + field.name, (kind := get_args(field.type)[0] if optional else field.type)
        if dataclasses.is_dataclass(kind):
            yield from _flag_types(kind, f"{prefix}{field.name}.")


def _as_list(values: list[str], of_numbers: bool) -> str:
    """Numbers may also come as YAML, such as `[1, 2]` or `null`. Other words are always text."""
    if not of_numbers:
        return json.dumps(values, ensure_ascii=False)
    return " ".join(values) if values[0].startswith(("[", "null")) else f"[{', '.join(values)}]"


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
        if flag == "--config" and values:
            values[0] = _packaged(_with_home(values[0]))
            if Path(values[0]).is_file():
                _check_file(Path(values[0]))
        if values and get_origin(kind) in (list, tuple):
            values = [_as_list(values, get_args(kind)[0] in (int, float))]
        elif not values and kind is bool:
            values = ["true"]
        words += [f"{flag}={values[0]}", *values[1:]] if values else [flag]
    return words
