"""Settings: arguments of `bridge.start`, else `TORCHBRIDGE_*` variables, else defaults. Requires no JVM."""

import operator
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from bridge.errors import BridgeTypeError, BridgeValueError, LimitError, SetupError

MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"
MAX_THREADS = 1024

_BOOLEAN_STRINGS = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(
    ["0", "false", "no", "off"], False
)


class Settings(NamedTuple):
    """The configuration of a process. docs/settings.md describes each field."""

    cache: Path
    classpath: tuple[Path, ...] = ()
    threads: int = 0
    """The intra-op thread count. 0 selects the default, which start-up resolves to a count."""
    java_home: Path | None = None
    jvm_options: tuple[str, ...] = ()
    jars: Path | None = None
    mirror: str = MAVEN_CENTRAL
    offline: bool = False

    @classmethod
    def resolve(cls, **arguments: object) -> Settings:
        """Return the validated `arguments`, completed from the environment and then the defaults."""
        values = validate_settings(arguments)
        for name in _SETTING_TYPES.keys() - values.keys():
            if text := os.environ.get(_get_variable_name(name), "").strip():
                values[name] = _parse_setting(name, text, _get_variable_name(name))
        if "cache" not in values:
            values["cache"] = platformdirs.user_cache_path("torchbridge", appauthor=False)
        return cls(**values)

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to a child process."""
        return {
            _get_variable_name(name): "" if value is None else _SETTING_TYPES[name].render(value)
            for name, value in self._asdict().items()
        }

    def reject_changes(self, arguments: Mapping[str, object]) -> None:
        """Raise `SetupError` if a setting in `arguments` differs from its value in this object."""
        for name, requested in validate_settings(arguments).items():
            actual = getattr(self, name)
            # A subset of an active list, or the default thread count, is not a change.
            is_satisfied = (
                set(requested) <= set(actual) if isinstance(requested, tuple) else requested == actual
            )
            if not is_satisfied and (name, requested) != ("threads", 0):
                render = _SETTING_TYPES[name].render
                raise SetupError(
                    f"cannot set {name} to {render(requested)!r}: the JVM has already started with "
                    f"{render(actual) if actual is not None else None!r}. Call bridge.start(...) before "
                    f"any other use of bridge, or set {_get_variable_name(name)}."
                )


_active_settings: Settings | None = None


def get_settings() -> Settings:
    """Return the active settings or, before start-up, the settings from the environment."""
    return _active_settings or Settings.resolve()


def freeze_settings(settings: Settings) -> None:
    global _active_settings
    _active_settings = settings


def validate_settings(arguments: Mapping[str, object]) -> dict[str, Any]:
    """Return the parsed values of `arguments`, omitting those that are None."""
    if unknown := arguments.keys() - _SETTING_TYPES.keys():
        raise BridgeTypeError(
            f"unknown setting {min(unknown)!r}: expected one of {', '.join(_SETTING_TYPES)}"
        )
    return {
        name: _parse_setting(name, value, f"setting {name!r}")
        for name, value in arguments.items()
        if value is not None
    }


def _get_variable_name(name: str) -> str:
    return f"TORCHBRIDGE_{name.upper()}"


def _parse_setting(name: str, value: object, location: str) -> object:
    setting_type = _SETTING_TYPES[name]
    try:
        return setting_type.parse(value)
    except LimitError:
        error_class: type[Exception] = LimitError
    except TypeError:
        error_class = BridgeTypeError
    except ValueError:
        error_class = BridgeValueError
    raise error_class(f"{location} must be {setting_type.expected}, not {value!r}")


def _parse_path(value: Any) -> Path:
    return Path(os.path.abspath(os.path.expanduser(value)))  # noqa: PTH100, PTH111 (keep symlinks)


def _parse_paths(value: Any) -> tuple[Path, ...]:
    entries = os.fspath(value).split(os.pathsep) if isinstance(value, str | os.PathLike) else value
    return tuple(_parse_path(entry) for entry in entries if entry != "")


def _parse_thread_count(value: Any) -> int:
    count = int(value) if isinstance(value, str) else operator.index(value)
    if isinstance(value, bool) or count < 0:
        raise ValueError
    if count > MAX_THREADS:
        raise LimitError
    return count


def _parse_jvm_options(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        lexer = shlex.shlex(value, posix=True)
        # Backslashes are Windows path separators, not escapes.
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        value = lexer
    options = tuple(value)
    if not all(str.startswith(option, "-") for option in options):
        raise ValueError
    return options


def _parse_url(value: Any) -> str:
    if not str.startswith(value, ("https://", "http://")):
        raise ValueError
    return str.rstrip(value, "/")


def _parse_boolean(value: Any) -> bool:
    if (word := str(value).lower()) not in _BOOLEAN_STRINGS:
        raise ValueError
    return _BOOLEAN_STRINGS[word]


class _SettingType(NamedTuple):
    expected: str
    parse: Callable[[Any], object]
    render: Callable[[Any], str] = str


_DIRECTORY = _SettingType("the path of a directory", _parse_path)
_SETTING_TYPES = {
    "classpath": _SettingType(
        "a list of jars and directories", _parse_paths, lambda paths: os.pathsep.join(map(str, paths))
    ),
    "threads": _SettingType(f"an integer from 1 to {MAX_THREADS}, or 0 for the default", _parse_thread_count),
    "java_home": _DIRECTORY,
    "jvm_options": _SettingType("a list of JVM options such as '-Xmx1g'", _parse_jvm_options, shlex.join),
    "cache": _DIRECTORY,
    "jars": _DIRECTORY,
    "mirror": _SettingType("the http or https URL of a Maven repository", _parse_url),
    "offline": _SettingType("true or false", _parse_boolean),
}
