import os
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import BridgeTypeError, BridgeValueError, LimitError, SetupError
from bridge.runtime.settings import MAVEN_CENTRAL, Settings
from tests.support import run_python


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in Settings._fields:
        monkeypatch.delenv(f"TORCHBRIDGE_{name.upper()}", raising=False)


def test_precedence_is_argument_variable_default(monkeypatch):
    monkeypatch.setenv("TORCHBRIDGE_THREADS", " 3 ")
    monkeypatch.setenv("TORCHBRIDGE_OFFLINE", "Yes")
    monkeypatch.setenv("TORCHBRIDGE_MIRROR", "")
    settings = Settings.resolve(offline=False, threads=None)
    assert (settings.threads, settings.offline, settings.mirror) == (3, False, MAVEN_CENTRAL)


def test_paths_are_normalized():
    settings = Settings.resolve(cache="~/c", classpath=Path("a.jar"))
    assert (settings.cache, settings.classpath) == (Path.home() / "c", (Path.cwd() / "a.jar",))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {
            "classpath": ["my lib/é.jar", "模型/*"],
            "threads": np.int64(2),
            "java_home": "/opt/java 17",
            "jvm_options": ["-Xmx1g", '-Dname=it\'s "so" #1', r"-Ddirectory=C:\temp"],
            "cache": "cache",
            "jars": "jars",
            "mirror": "https://maven.example/m2/",
            "offline": True,
        },
    ],
)
def test_settings_round_trip_through_environment(arguments, monkeypatch):
    settings = Settings.resolve(**arguments)
    monkeypatch.setenv("TORCHBRIDGE_JAVA_HOME", "overridden")
    for name, text in settings.to_environment().items():
        monkeypatch.setenv(name, text)
    assert Settings.resolve() == settings


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("threads", -1, BridgeValueError),
        ("threads", 1025, LimitError),
        ("threads", True, BridgeValueError),
        ("threads", 1.5, BridgeTypeError),
        ("classpath", [3], BridgeTypeError),
        ("cache", b"bytes", BridgeTypeError),
        ("jvm_options", ["Xmx1g"], BridgeValueError),
        ("jvm_options", "-Da='b", BridgeValueError),
        ("mirror", "maven.example", BridgeValueError),
        ("offline", "perhaps", BridgeValueError),
        ("thread", 1, BridgeTypeError),
    ],
)
def test_invalid_setting_error_names_setting(name, value, error):
    with pytest.raises(error, match=repr(name)):
        Settings.resolve(**{name: value})


def test_invalid_variable_error_names_variable(monkeypatch):
    monkeypatch.setenv("TORCHBRIDGE_THREADS", "many")
    with pytest.raises(BridgeValueError, match=r"TORCHBRIDGE_THREADS must be an integer .* not 'many'"):
        Settings.resolve()


def test_reject_changes_accepts_equivalent_settings():
    settings = Settings.resolve(threads=2, classpath=os.pathsep.join(["a.jar", "b.jar"]))
    settings.reject_changes({"threads": 2, "classpath": ["./b.jar"], "cache": None, "offline": False})
    for change in ({"threads": 3}, {"classpath": ["c.jar"]}, {"java_home": "java"}):
        with pytest.raises(SetupError, match=f"cannot set {next(iter(change))} to"):
            settings.reject_changes(change)


def test_settings_and_discovery_do_not_import_jpype():
    source = """
        import sys, bridge.runtime.jars, bridge.runtime.java_discovery, bridge.runtime.process_safety
        print({"jpype", "numpy"} & set(sys.modules))
    """
    assert run_python(source) == "set()\n"
