"""Restrictions on a process that contains a JVM and the jars' libtorch."""

import contextlib
import ctypes
import faulthandler
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from bridge.errors import TorchConflictError


def is_torch_imported() -> bool:
    return sys.modules.get("torch") is not None


def reject_imported_torch() -> None:
    """Raise `TorchConflictError` if torch is imported: a second libtorch aborts on operator registration."""
    if is_torch_imported():
        raise TorchConflictError(
            "torch is already imported, and a process can hold only one libtorch. Use "
            "bridge.load(..., isolated=True) or bridge.Worker(), which run the jars in another process and "
            "take their settings from TORCHBRIDGE_* variables, or use a process without torch.",
            name="torch",
        )


def block_torch_import() -> None:
    """Make `import torch` fail. It would otherwise silently bind to the jars' libtorch."""
    if _TORCH_BLOCKER not in sys.meta_path:
        sys.meta_path.insert(0, _TORCH_BLOCKER)


class _TorchBlocker:
    """A finder and loader that fails only on execution, so that `find_spec("torch")` remains accurate."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                # A namespace package named torch contains no library.
                if spec.origin is not None:
                    spec.loader = self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> NoReturn:
        raise TorchConflictError(
            "cannot import torch: this process has loaded the jars' libtorch, and torch would silently run "
            "on that instead of its own. Import torch before the first use of bridge, or load models with "
            "bridge.load(..., isolated=True); either way the jars then run in another process.",
            name="torch",
        )


_TORCH_BLOCKER = _TorchBlocker()


def disable_faulthandler() -> None:
    """Disable `faulthandler` permanently. Call this before the JVM installs its signal handlers.

    The JVM raises and handles SIGSEGV in normal operation. Enabling or disabling `faulthandler` after the
    start, as pytest does, would remove the JVM's handler and make the next SIGSEGV fatal.
    """
    faulthandler.disable()
    faulthandler.enable = _ignore_enable_request


def _ignore_enable_request(*arguments: Any, **options: Any) -> None:
    """Do nothing. This replaces `faulthandler.enable`. The JVM reports crashes itself."""


@contextlib.contextmanager
def defer_sigint() -> Iterator[None]:
    """Defer SIGINT until the block exits. A partially started JVM can be neither used nor restarted."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    interrupted = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupted.is_set():
            handler(signal.SIGINT, None)


def has_concurrent_call() -> bool:
    """Return whether another thread has a frame of the core, interop or runtime package on its stack."""
    return any(
        frame.f_globals.get("__name__", "").startswith(("bridge.core.", "bridge.interop.", "bridge.runtime."))
        for thread, innermost in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame, _ in traceback.walk_stack(innermost)
    )


def skip_native_destructors() -> None:
    """Make the process exit with its status immediately after Python's finalization. Requires glibc."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.fflush(None)
        libc.on_exit(libc._exit, None)
