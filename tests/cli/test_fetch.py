import hashlib
import json
import shutil
from pathlib import Path

from tests.support import run_command


def test_fetched_directory_populates_offline_cache(tmp_path):
    output_directory = tmp_path / "jars"
    completed = run_command("fetch", "--to", output_directory)
    assert completed.returncode == 0, completed.stderr
    assert sorted(completed.stdout.splitlines()) == sorted(map(str, output_directory.iterdir()))

    offline = {
        "TORCHBRIDGE_CACHE": tmp_path / "cache",
        "TORCHBRIDGE_OFFLINE": 1,
        "TORCHBRIDGE_JARS": output_directory,
    }
    completed = run_command("fetch", "--json", env=offline)
    assert (completed.returncode, completed.stderr) == (0, "")
    entries = json.loads(completed.stdout)["jars"]
    assert len(entries) == 7
    for entry in entries:
        file = Path(entry["path"])
        assert file.parent == tmp_path / "cache" / "jars"
        assert hashlib.sha256(file.read_bytes()).hexdigest() == entry["sha256"]
    assert list(tmp_path.glob("cache/libraries/*/*torch_cpu.*"))
    shutil.rmtree(tmp_path)


def test_fetch_selects_jars_by_version_and_platform(tmp_path):
    env = {"TORCHBRIDGE_CACHE": tmp_path, "TORCHBRIDGE_OFFLINE": 1, "HOME": tmp_path, "USERPROFILE": tmp_path}
    completed = run_command("fetch", "--presets", "2.1.2", "--platform", "windows-x86_64", env=env)
    assert completed.returncode == 1
    assert "pytorch-2.1.2-1.5.10-windows-x86_64.jar" in completed.stderr


def test_fetch_rejects_unknown_version():
    completed = run_command("fetch", "--presets", "9")
    assert completed.returncode == 2
    assert "2.10.0-1.5.13" in completed.stderr
