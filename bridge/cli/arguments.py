"""Parsing of method arguments: JSON or a .json, .npy or .npz file, optionally after `name=`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.cli.json_arguments import build_unique_dict, convert_json, parse_json
from bridge.errors import BridgeOSError, BridgeValueError, MissingFileError
from bridge.schema.signatures import Argument, Schema, TypeDescriptor

# The click context settings under which `-1` is parsed as an argument and not as an option.
CONTEXT = {"ignore_unknown_options": True}
_KEYWORD = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)
_OPTION = re.compile(r"--[a-z]")
_FILE_SUFFIXES = (".json", ".npy", ".npz")


def read_arguments(
    tokens: Sequence[str], schema: Schema, parse_custom: Callable[[str], Any] = lambda token: None
) -> tuple[list[Any], dict[str, Any]]:
    """Parse `tokens` into positional and keyword arguments, converted to the types in `schema`.

    `parse_custom` returns the value of a token in a command-specific syntax, and None for any other token.
    """

    def read_token(token: str, argument: Argument | None) -> Any:
        value = None if _is_text(argument) else parse_custom(token)
        return _parse_token(token, argument) if value is None else value

    arguments_by_name = {argument.name: argument for argument in schema.arguments}
    positional: list[Any] = []
    keywords: list[tuple[str, Any]] = []
    for token in tokens:
        if _OPTION.match(token):
            raise BridgeValueError(
                f"unknown option {token[:80]}; see --help, or pass the text as a quoted JSON string"
            )
        next_argument = schema.arguments[len(positional)] if len(positional) < len(schema.arguments) else None
        match = _KEYWORD.fullmatch(token)
        if match and (
            match[1] in arguments_by_name or not (_is_text(next_argument) or _is_existing_path(token))
        ):
            keywords.append(
                (
                    match[1],
                    _convert_argument(
                        read_token(match[2], arguments_by_name.get(match[1])), arguments_by_name.get(match[1])
                    ),
                )
            )
            continue
        value = read_token(token, next_argument)
        if isinstance(value, dict) and next_argument and not _is_mapping_type(next_argument.descriptor):
            # A JSON object or .npz file for a parameter that is no mapping contains keyword arguments.
            keywords += [
                (name, _convert_argument(item, arguments_by_name.get(name))) for name, item in value.items()
            ]
        else:
            positional.append(_convert_argument(value, next_argument))
    return positional, build_unique_dict(keywords)


def _is_text(argument: Argument | None) -> bool:
    return argument is not None and _unwrap_optional(argument.descriptor).kind in ("str", "Device", "Enum")


def _is_mapping_type(descriptor: TypeDescriptor) -> bool:
    if descriptor.kind in ("Optional", "Union"):
        return any(map(_is_mapping_type, descriptor.parts))
    return descriptor.kind in ("Dict", "Any") or (descriptor.kind == "Tuple" and bool(descriptor.fields))


def _unwrap_optional(descriptor: TypeDescriptor) -> TypeDescriptor:
    return descriptor.parts[0] if descriptor.kind == "Optional" else descriptor


def _parse_token(token: str, argument: Argument | None) -> Any:
    if token.lower().endswith(_FILE_SUFFIXES) and (not _is_text(argument) or _is_existing_path(token)):
        return _read_file(Path(token))
    if argument is not None and _is_text(argument) and not token.startswith('"'):
        return None if token == "null" and argument.descriptor.kind == "Optional" else token
    try:
        return parse_json(token)
    except ValueError as error:
        raise BridgeValueError(
            f"invalid argument {token[:80]!r}: expected JSON or a .json, .npy or .npz file: {error}"
        ) from None


def _is_existing_path(token: str) -> bool:
    return os.path.exists(token)  # noqa: PTH110 (`Path` raises if `token` exceeds the name limit)


def _read_file(path: Path) -> Any:
    try:
        return parse_json(path.read_bytes()) if path.name.lower().endswith(".json") else _load_arrays(path)
    except FileNotFoundError:
        raise MissingFileError(f"file not found: {path}") from None
    except OSError as error:
        raise BridgeOSError(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise BridgeValueError(f"cannot read {path}: {error}") from None


def _load_arrays(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except OSError:
            raise
        except Exception as error:  # zipfile, zlib and the header tokenizer each raise their own types.
            if "pickle" in str(error):
                raise ValueError("pickled data is rejected, because unpickling can execute code") from None
            raise ValueError(
                f"the file is corrupt or too large ({error}); save it again with NumPy"
            ) from None


def _convert_argument(value: Any, argument: Argument | None) -> Any:
    return (
        value if argument is None else convert_json(value, argument.descriptor, f"argument {argument.name!r}")
    )
