import os

import pytest

from bridge.errors import BridgeOSError
from bridge.formats.atomic_write import write_atomically
from tests.support import run_python


def write_text(path, text, before_commit=lambda: None):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)
        before_commit()


def test_failed_write_preserves_target_and_leaves_no_temporary_file(tmp_path):
    write_text(tmp_path / "model.pt", "old")
    with pytest.raises(ZeroDivisionError):
        write_text(tmp_path / "model.pt", "partial", before_commit=lambda: 1 / 0)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"model.pt": "old"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and links")
def test_write_preserves_symlinks_and_permissions(tmp_path):
    (tmp_path / "plain").touch()
    write_text(tmp_path / "real", "old")
    assert (tmp_path / "real").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["model[1].pt", "lock"])
def test_write_removes_only_abandoned_temporary_files(tmp_path, name):
    source = """if True:
        import os, sys
        from bridge.formats.atomic_write import write_atomically
        with write_atomically(sys.argv[1]) as temporary_path:
            temporary_path.write_text("partial")
            os._exit(0)
    """
    run_python(source, tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 1
    write_text(tmp_path / name, "slow", before_commit=lambda: write_text(tmp_path / name, "quick"))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "slow"}


def test_write_rejects_invalid_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"the directory .* does not exist"):
        write_text(tmp_path / "absent" / "model.pt", "")
    with pytest.raises(BridgeOSError, match="not a regular file"):
        write_text(tmp_path, "")
