"""Corrupt and partially written libraries in the cache are replaced before the dynamic linker maps them."""

import json
import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from bridge.runtime import jars, javacpp_cache
from tests.support import run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux library names and locales")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache") / "café 模型"


@pytest.fixture(scope="module")
def environment(cache, square_file):
    """Variables for a private cache, which three concurrent first checks have populated in the C locale."""
    temporary_directory = cache.with_name("tmp é 🙂")
    temporary_directory.mkdir()
    variables = {
        "TORCHBRIDGE_CACHE": cache,
        "TORCHBRIDGE_JARS": jars.get_compiler_jar().parent,
        "TMPDIR": temporary_directory,
        "LC_ALL": "C",
    }
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: run_command("check", square_file, env=variables), range(3)):
            assert result.returncode == 0, result.stdout + result.stderr
    return variables


@pytest.mark.parametrize("locale", [{}, {"LC_ALL": None, "LANG": "xx_XX.UTF-8"}], ids=["C", "not installed"])
def test_check_opens_non_ascii_paths_in_any_locale(environment, square_file, tmp_path, locale):
    model = square_file.copy(tmp_path / "modèle 🙂.pt")
    result = run_command("check", model, env=environment | locale)
    assert result.returncode == 0, result.stdout + result.stderr


def test_check_replaces_truncated_library(cache, environment, square_file):
    [library] = cache.glob("javacpp/**/libtorch_cpu.so")
    size = library.stat().st_size
    os.truncate(library, 20_000_000)
    result = run_command("check", square_file, env=environment)
    assert (result.returncode, library.stat().st_size) == (0, size), result.stdout + result.stderr


def test_doctor_replaces_libraries_with_wrong_checksums(cache, environment):
    assert run_command("fetch", env=environment).returncode == 0
    [extracted_library], [javacpp_library] = (
        cache.glob("libraries/*/libc10.so"),
        cache.glob("javacpp/**/libc10.so"),
    )
    content = extracted_library.read_bytes()
    for library in (extracted_library, javacpp_library):
        library.write_bytes(bytes(len(content)))
    report = json.loads(run_command("doctor", "--json", env=environment).stdout)
    assert (report["ok"], report["jars"]["damaged_files_removed"]) == (True, [str(javacpp_library)])
    assert extracted_library.read_bytes() == content


def test_start_removes_truncated_libraries_of_user_jars(cache, environment, square_file, tmp_path):
    directory = cache / javacpp_cache.IN_PROCESS_DIRECTORY / "user.jar"
    directory.mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "user.jar", "w") as jar:
        for name, size in (("libcomplete.so", 100), ("libtruncated.so", 10)):
            jar.writestr(name, bytes(100))
            (directory / name).write_bytes(bytes(size))
    variables = environment | {"TORCHBRIDGE_CLASSPATH": tmp_path / "user.jar"}
    result = run_command("run", square_file, "[[2.0]]", env=variables)
    assert result.returncode == 0, result.stderr
    assert [file.name for file in directory.iterdir()] == ["libcomplete.so"]
