import hashlib
import logging
import os
import socket
import sys

import pytest

from bridge.errors import BridgeValueError, SetupError
from bridge.runtime import jar_manifest, jars
from bridge.runtime.java_discovery import find_java, run_java
from bridge.runtime.settings import Settings
from scripts.lock_jars import render_lock

BODY = bytes(range(256)) * 40
JAR = jar_manifest.Artifact("org/acme/acme/1/acme-1.jar", len(BODY), hashlib.sha256(BODY).hexdigest())


@pytest.fixture
def settings(mirror, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    mirror.files[JAR.path] = BODY
    return Settings(cache=tmp_path / "cache", mirror=mirror.url)


def list_cached_files(settings):
    return [file.name for file in (settings.cache / "jars").iterdir() if file.name != ".lock"]


def write_file(file, body):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(body)
    return file


def test_lock_file_matches_pom():
    assert render_lock() == jar_manifest.LOCK_FILE.read_text()


@pytest.mark.parametrize("platform", ["linux-x86_64", "macosx-arm64", "macosx-x86_64", "windows-x86_64"])
@pytest.mark.parametrize("version", ["2.10.0-1.5.13", "2.7.1-1.5.12", "2.1.2-1.5.10"])
def test_every_version_is_pinned_for_every_platform(version, platform):
    names = [artifact.name for artifact in jar_manifest.get_presets_artifacts(version, platform)]
    assert f"pytorch-{version}-{platform}.jar" in names
    assert sorted(name.partition("-")[0] for name in names) == sorted(["javacpp", "openblas", "pytorch"] * 2)


def test_javacpp_version_suffix_is_optional():
    assert jar_manifest.get_presets_artifacts("2.1.2") == jar_manifest.get_presets_artifacts("2.1.2-1.5.10")


def test_unpinned_version_and_platform_are_rejected():
    with pytest.raises(BridgeValueError, match=r"'2\.1'.*2\.10\.0-1\.5\.13"):
        jar_manifest.get_presets_artifacts("2.1")
    with pytest.raises(SetupError, match=r"linux-arm64, only for linux-x86_64"):
        jar_manifest.get_presets_artifacts(platform_name="linux-arm64")


def test_compiler_runs_on_selected_java():
    assert "3.47.0" in run_java(find_java(), "-jar", str(jars.get_compiler_jar()), "-version").stdout


def test_download_prints_one_notice(settings, mirror, capsys):
    for _ in range(2):
        [file] = jars.fetch_artifacts([JAR], settings)
    assert file.read_bytes() == BODY
    assert mirror.requests[JAR.path] == 1
    assert capsys.readouterr() == (
        "",
        f"torchbridge: downloading acme-1.jar (0.0 MB) from {mirror.url} to {settings.cache}\n",
    )


def test_download_shows_progress_on_terminal(settings, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    jars.fetch_artifacts([JAR], settings)
    assert "10.2/10.2 kB" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["truncated", "corrupt byte", "login page", "oversized"])
def test_corrupt_download_is_retried_and_discarded(settings, mirror, fault):
    mirror.faults = [fault] * 4
    with pytest.raises(SetupError, match=r"cannot download .*acme-1\.jar"):
        jars.fetch_artifacts([JAR], settings)
    assert list_cached_files(settings) == []
    assert jars.fetch_artifacts([JAR], settings)[0].read_bytes() == BODY


def test_status_404_is_not_retried(settings, mirror):
    mirror.files.clear()
    with pytest.raises(SetupError, match="404"):
        jars.fetch_artifacts([JAR], settings)
    assert mirror.requests[JAR.path] == 1


@pytest.mark.parametrize("statuses", [[429], [500, 500]], ids=["Retry-After", "backoff"])
def test_download_waits_before_retrying_error_status(settings, mirror, statuses):
    mirror.faults = list(statuses)
    assert jars.fetch_artifacts([JAR], settings)[0].read_bytes() == BODY
    assert len(mirror.request_times) == len(statuses) + 1
    assert mirror.request_times[-1] - mirror.request_times[-2] >= 1


def test_download_resumes_interrupted_body(settings, mirror):
    mirror.files[JAR.path] = body = BODY * 100
    mirror.faults = ["truncated range"] * 10
    artifact = JAR._replace(size=len(body), sha256=hashlib.sha256(body).hexdigest())
    assert jars.fetch_artifacts([artifact], settings)[0].read_bytes() == body
    assert mirror.faults


def test_missing_ca_bundle_raises_download_error(settings, mirror, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    with pytest.raises(SetupError, match=r"^cannot download .*CA certificate bundle.*missing\.pem"):
        jars.fetch_artifacts([JAR], settings._replace(mirror=mirror.url.replace("http:", "https:")))


def test_connection_error_includes_offline_hint(settings):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(SetupError, match=r"refused.*torchbridge fetch --to DIRECTORY.*TORCHBRIDGE_JARS"):
            jars.fetch_artifacts([JAR], settings._replace(mirror=url))


def test_mirror_password_is_redacted(settings, mirror, capsys):
    mirror.files.clear()
    with pytest.raises(SetupError) as raised:
        jars.fetch_artifacts([JAR], settings._replace(mirror=mirror.url.replace("//", "//me:hunter2@")))
    assert "hunter2" not in str(raised.value) + capsys.readouterr().err


def test_offline_mode_sends_no_request(settings, mirror):
    with pytest.raises(SetupError, match=r"offline mode.*acme-1\.jar.*torchbridge fetch"):
        jars.fetch_artifacts([JAR], settings._replace(offline=True))
    assert not mirror.requests


@pytest.mark.parametrize(
    "relative_path", ["local/acme-1.jar", f"local/{JAR.path}", f"home/.m2/repository/{JAR.path}"]
)
def test_local_copy_is_used_without_modification(settings, tmp_path, relative_path):
    source = write_file(tmp_path / relative_path, BODY)
    before = source.stat().st_mtime_ns
    [file] = jars.fetch_artifacts([JAR], settings._replace(offline=True, jars=tmp_path / "local"))
    assert file.read_bytes() == BODY
    assert (source.stat().st_mtime_ns, list(source.parent.iterdir())) == (before, [source])


def test_corrupt_copy_in_maven_cache_is_skipped(settings, tmp_path, capsys):
    source = write_file(tmp_path / "home/.m2/repository" / JAR.path, BODY[::-1])
    assert jars.fetch_artifacts([JAR], settings)[0].read_bytes() == BODY
    assert f"ignoring {source}" in capsys.readouterr().err
    assert source.read_bytes() == BODY[::-1]


@pytest.mark.parametrize("corrupted_content", [BODY[:100], BODY[::-1]], ids=["truncated", "same size"])
def test_corrupt_cached_jar_is_replaced(settings, corrupted_content):
    [file] = jars.fetch_artifacts([JAR], settings)
    file.write_bytes(corrupted_content)
    assert jars.fetch_artifacts([JAR], settings)[0].read_bytes() == BODY


def test_rehash_detects_corruption_with_unchanged_mtime(settings):
    [file] = jars.fetch_artifacts([JAR], settings)
    verified_mtime = file.stat().st_mtime
    file.write_bytes(BODY[::-1])
    os.utime(file, (verified_mtime, verified_mtime))
    assert jars.fetch_artifacts([JAR], settings)[0].read_bytes() == BODY[::-1]
    assert jars.fetch_artifacts([JAR], settings, rehash=True)[0].read_bytes() == BODY


def test_stale_temporary_file_is_removed(settings):
    write_file(settings.cache / "jars/acme-1.jar.part", BODY[:100])
    jars.fetch_artifacts([JAR], settings)
    assert list_cached_files(settings) == ["acme-1.jar"]


def test_unwritable_cache_raises_setup_error(settings):
    write_file(settings.cache, b"a file")
    with pytest.raises(SetupError, match="Set TORCHBRIDGE_CACHE"):
        jars.fetch_artifacts([JAR], settings)


def test_download_logs_attempts_without_password(settings, mirror, caplog):
    caplog.set_level(logging.DEBUG, "bridge")
    mirror.faults = ["corrupt byte"]
    jars.fetch_artifacts([JAR], settings._replace(mirror=mirror.url.replace("//", "//me:hunter2@")))
    url, file = f"{mirror.url}/{JAR.path}", settings.cache / "jars" / JAR.name
    assert caplog.messages == [
        f"requesting {url} from offset 0",
        "acme-1.jar failed verification in attempt 1 of 3",
        f"requesting {url} from offset 0",
        f"downloaded {url} ({len(BODY)} bytes) to {file}",
    ]
