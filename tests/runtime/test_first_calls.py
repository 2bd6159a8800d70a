"""Concurrent first uses of Java classes, and the private names of JPype that the package depends on."""

import sys

import pytest

import bridge
from bridge.errors import SetupError
from bridge.runtime import jpype_internals
from bridge.runtime.classes import get_jdk_class
from tests.support import run_python


@pytest.mark.parametrize("is_joined", [False, True], ids=["created JVM", "joined JVM"])
def test_class_wrapper_is_published_with_conversion_hints(is_joined):
    """Overload matching dereferences the hints of any class that has a wrapper, without a null check.

    Python runs a pending collection exactly where it could switch threads, so a collector callback sees every
    state that another thread could.
    """
    source = """
        import gc, sys, _jpype, jpype, bridge
        from bridge.runtime.java_discovery import find_java
        from bridge.runtime.settings import Settings

        if sys.argv[1] == "True":
            jpype.startJVM(jvmpath=find_java(Settings.resolve()).library)
        bridge.start()
        name, observed = "java.util.zip.Adler32", set()

        def observe_class(phase, details):
            if _jpype._hasClass(name):
                observed.add(_jpype._getClass(name)._hints is not None)

        gc.callbacks[:] = [observe_class]
        gc.set_threshold(1)
        jpype.JClass(name)
        # A collection does nothing while JPype's own thread is in the middle of one.
        while True not in observed:
            gc.collect(0)
        gc.callbacks.clear()
        print(*observed)
    """
    assert run_python(source, is_joined).split() == ["True"]


def test_patched_wrapping_applies_customizers_and_nested_classes():
    bridge.start()
    items = get_jdk_class("util.concurrent.CopyOnWriteArrayList")()
    # JPype's customizer gives `remove` the behaviour of Python's lists.
    with pytest.raises(ValueError, match="not in list"):
        items.remove("c")
    assert get_jdk_class("util.Locale").IsoCountryCode.PART3.name() == "PART3"
    assert not hasattr(get_jdk_class("util.concurrent.CopyOnWriteArrayList"), "COWIterator")


@pytest.mark.skipif(sys.platform != "linux", reason="the soak checks set Linux's resource limits")
def test_concurrent_first_calls_succeed(tmp_path):
    from scripts.soak import first_calls

    first_calls.save_model(tmp_path / "chain.pt")
    source = """
        import sys
        from scripts.soak.first_calls import make_first_calls
        make_first_calls(sys.argv[1], seed=0)
        print("passed")
    """
    assert run_python(source, tmp_path / "chain.pt").split() == ["passed"]


def test_start_rejects_missing_private_python_name():
    source = """
        import _jpype, jpype, bridge
        del _jpype._JProxy
        try:
            bridge.start()
        except bridge.errors.SetupError as error:
            print(jpype.isJVMStarted(), error)
    """
    output = run_python(source)
    assert output.startswith("False JPype")
    assert "has no _jpype._JProxy" in output


@pytest.mark.parametrize(
    ("class_name", "members", "expected"),
    [
        ("org.jpype.Absent", (), "org.jpype.Absent"),
        ("org.jpype.JPypeContext", ("absent",), "JPypeContext.absent"),
        ("org.jpype.JPypeContext", ("absent()",), r"JPypeContext.absent\(\)"),
    ],
)
def test_check_reports_missing_private_java_name(monkeypatch, class_name, members, expected):
    bridge.start()
    monkeypatch.setitem(jpype_internals._JAVA_MEMBERS, class_name, members)
    with pytest.raises(SetupError, match=f"has no .*{expected},"):
        jpype_internals.check_java_names()


def test_environment_is_not_modified_after_start():
    """`setenv` would crash a thread that is in `getenv`, as libtorch is when it initializes a thread."""
    source = """
        import sys, bridge
        from scripts.soak import first_calls

        bridge.start()
        events = []
        sys.addaudithook(lambda name, _: name.endswith(("putenv", "unsetenv")) and events.append(name))
        assert all(call() for call in first_calls.CALLS)
        bridge.java.import_class("org.bytedeco.openblas.global.openblas_nolapack")
        print(events)
    """
    assert run_python(source) == "[]\n"
