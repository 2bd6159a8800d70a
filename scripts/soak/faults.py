"""A kill, a full disk and a read-only cache. Nothing may be lost, left behind or half written."""

import ctypes
import filecmp
import http.server
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import bridge
from bridge.runtime import jar_manifest, jars
from scripts.soak import models
from scripts.soak.checks import print_result, require_condition, run_in_child, start_child

_LARGE_BYTES = 100_000_000
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1
_SMOKE_TEST_SOURCE = "import bridge; assert bridge.compile('def f(x: int): return x + 1').f(1) == 2"


def run_part(output_directory: Path, short: bool) -> None:
    export = models.write_large_export(output_directory / "large.pt2", _LARGE_BYTES)
    script = output_directory / "large.pt"
    bridge.convert(export, script)
    _kill_writer(output_directory / "converted", "convert", export)
    _kill_writer(output_directory / "saved", "save", script)
    run_in_child(fill_disk, output_directory / "full", export, script)
    with _serve_mirror() as url:
        environment = {"TORCHBRIDGE_CACHE": str(output_directory / "cache"), "TORCHBRIDGE_MIRROR": url}
        # With no home there is no local Maven repository to copy from.
        environment |= {"HOME": str(output_directory), "TORCHBRIDGE_JARS": "", "TORCHBRIDGE_OFFLINE": ""}
        environment |= {"no_proxy": "127.0.0.1", "PYTHONPATH": os.pathsep.join(sys.path)}
        _inject_fetch_faults(output_directory / "cache", os.environ | environment)
    _check_read_only_cache(output_directory / "cache", os.environ | environment)


def _wait_for_temporary_file(output_directory: Path, pattern: str, is_running: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while is_running() and time.monotonic() < deadline:
        try:
            if any(
                temporary_file.stat().st_size > 1_000_000 for temporary_file in output_directory.glob(pattern)
            ):
                return
        except FileNotFoundError:
            pass
        time.sleep(0.001)
    require_condition(False, f"{pattern} was never written")


def write_model(operation: str, source: Path, target: Path) -> None:
    if operation == "save":
        bridge.load(source).save(target)
    else:
        bridge.convert(source, target)


def write_repeatedly(operation: str, source: Path, target: Path) -> None:
    while True:
        write_model(operation, source, target)


def _kill_writer(output_directory: Path, operation: str, source: Path) -> None:
    output_directory.mkdir()
    target = output_directory / "model.pt"
    for _ in range(5):  # A kill may come too late.
        shutil.copyfile(models.SAMPLER, target)
        with start_child(write_repeatedly, operation, source, target) as child:
            _wait_for_temporary_file(output_directory, ".*/*/model.pt", child.is_alive)
        if filecmp.cmp(models.SAMPLER, target, shallow=False):
            break
        require_condition(
            bridge.inspect(target).kind == "torchscript", f"a killed {operation} damaged the file"
        )
    require_condition(len(list(output_directory.iterdir())) > 1, f"no kill interrupted a {operation}")
    bridge.convert(models.EXPORT, target)
    require_condition(
        list(output_directory.iterdir()) == [target],
        f"the temporary file of a killed {operation} was not removed",
    )
    print_result(f"kill during {operation}", "the old file is intact; the next write cleans up")


def fill_disk(output_directory: Path, export: Path, script: Path) -> None:
    """Simulate a full disk with a file size limit, which needs no privilege."""
    output_directory.mkdir()
    tempfile.tempdir = str(output_directory)
    target = Path(shutil.copyfile(models.SAMPLER, output_directory / "old.pt"))
    model, content = bridge.load(script), script.read_bytes()
    writers: dict[str, Callable[[], object]] = {
        "convert": lambda: bridge.convert(export, target),
        "convert, optimized": lambda: bridge.convert(script, target, optimize=True),
        "optimize": model.optimize,
        "pickle": lambda: pickle.dumps(model),
        "load of an export": lambda: bridge.load(export),
        "load of bytes": lambda: bridge.load(content),
    }
    resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGE_BYTES // 10, resource.RLIM_INFINITY))
    for name, action in writers.items():
        try:
            action()
        except OSError as error:
            require_condition(isinstance(error, bridge.BridgeError), f"{name} raised a bare {error!r}")
        else:
            require_condition(False, f"{name} raised no error")
        require_condition(list(output_directory.iterdir()) == [target], f"{name} left files behind")
        require_condition(filecmp.cmp(models.SAMPLER, target, shallow=False), f"{name} changed the old file")
        print_result(f"full disk during {name}", "an error; nothing changed or left")
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    model.save(target)


@contextmanager
def _serve_mirror() -> Iterator[str]:
    artifacts = [*jar_manifest.get_presets_artifacts(), jar_manifest.get_compiler_artifact()]
    files = dict(
        zip((item.path for item in artifacts), [*jars.get_classpath(), jars.get_compiler_jar()], strict=True)
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            with files[self.path.lstrip("/")].open("rb") as jar, suppress(ConnectionError):
                shutil.copyfileobj(jar, self.wfile)

        def log_message(self, *arguments: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _inject_fetch_faults(cache: Path, environment: dict[str, str]) -> None:
    fetch = [sys.executable, "-m", "bridge", "fetch"]
    # Each limit is less than the largest file of its stage.
    for stage, pattern, size_limit in [
        ("download", "jars/*.part", 10**7),
        ("extraction", "libraries/*/*.part", 10**8),
    ]:
        result = _run_command(
            fetch, environment, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size_limit, size_limit))
        )
        named = result.returncode == 1 and "Set TORCHBRIDGE_CACHE" in result.stderr
        require_condition(
            named and "Traceback" not in result.stderr, f"a full disk during {stage} gave {result.stderr}"
        )
        require_condition(
            not list(cache.rglob("*.part")), f"a full disk during {stage} left a temporary file"
        )
        print_result(f"full disk during fetch's {stage}", "an error with a hint; nothing left")
        with subprocess.Popen(fetch, env=environment, stderr=subprocess.DEVNULL) as child:
            try:
                _wait_for_temporary_file(cache, pattern, lambda: child.poll() is None)
            finally:
                child.kill()
    result = _run_command(fetch, environment)
    require_condition(result.returncode == 0, f"fetch failed after kills: {result.stderr}")
    require_condition(not list(cache.rglob("*.part")), "the temporary file of a killed fetch was not removed")
    print_result("kills during download and extraction", "the next fetch completes and cleans up")


def _check_read_only_cache(cache: Path, environment: dict[str, str]) -> None:
    """Start with no writable file system, on the cache that the injected faults left."""
    directories = [cache, *(path for path in cache.rglob("*") if path.is_dir())]
    java_options = f"-Duser.home={cache} -Djava.io.tmpdir={cache}"
    source = f"import os; assert not os.access({str(cache)!r}, os.W_OK); {_SMOKE_TEST_SOURCE}"
    for output_directory in directories:
        output_directory.chmod(0o555)
    try:
        result = _run_command(
            [sys.executable, "-c", source],
            environment | {"TORCHBRIDGE_OFFLINE": "1", "JAVA_TOOL_OPTIONS": java_options},
            # Otherwise root could write anyway.
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0),
        )
    finally:
        for output_directory in directories:
            output_directory.chmod(0o755)
    require_condition(result.returncode == 0, f"a start on a read-only cache failed: {result.stderr}")
    print_result("read-only cache, home and temporary directory", "starts and computes")


def _run_command(
    command: list[str], environment: dict[str, str], preexec_fn: Callable[[], object] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=300, preexec_fn=preexec_fn
    )
