"""`inspect` reports an obstacle exactly when libtorch rejects the file."""

from pathlib import Path

import pytest

import bridge
from bridge.errors import BridgeError, UnsupportedModelError
from bridge.formats import operators
from tests.formats.archives import rewrite_archive
from tests.support import TORCH_PYTHON, run_child


def is_loadable(path):
    try:
        bridge.load(path).close()
    except BridgeError:
        return False
    return True


@pytest.mark.skipif(not TORCH_PYTHON, reason="TORCHBRIDGE_TORCH_PYTHON names no interpreter")
def test_obstacles_predict_load(tmp_path):
    process = run_child(Path(__file__).with_name("make_unloadable.py"), tmp_path, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    expected = {path.name: is_loadable(path) for path in tmp_path.iterdir()}
    assert {path.name: not bridge.inspect(path).obstacles for path in tmp_path.iterdir()} == expected
    assert 10 < sum(expected.values()) < len(expected) - 10


@pytest.mark.parametrize(
    ("old", "new", "kind", "text"),
    [
        (b"weight, bias)", b"weight, bias, fused=True)", "operator", "'fused' to aten::linear"),
        (b"weight, bias)", b"weight, bias, [1, 2])", "operator", "4 positional arguments to aten::linear"),
        (b"training : bool", b"training : __torch__.torch.classes.rnn.New", "class", "rnn.New"),
        (b"input", "entrée".encode(), "syntax", "non-ASCII identifier"),
    ],
)
def test_code_errors_have_a_location(model_directory, tmp_path, old, new, kind, text):
    def edit_record(name, content):
        return content.replace(old, new) if name.endswith(".py") else content

    path = rewrite_archive(model_directory / "net.pt", tmp_path / "model.pt", edit_record)
    report = bridge.inspect(path)
    (obstacle,) = report.obstacles
    file, line_number = obstacle.place.split(":")
    assert obstacle.kind == kind
    assert text in obstacle.message
    assert new.decode() in report.code[file].split("\n")[int(line_number) - 1]
    assert not is_loadable(path)


@pytest.mark.parametrize(("suffix", "kind"), [("/version", "format"), ("batchnorm.py", "class")])
def test_missing_records_are_obstacles(model_directory, tmp_path, suffix, kind):
    path = rewrite_archive(
        model_directory / "net.pt",
        tmp_path / "model.pt",
        lambda name, data: None if name.endswith(suffix) else data,
    )
    assert [obstacle.kind for obstacle in bridge.inspect(path).obstacles] == [kind]
    assert not is_loadable(path)


def test_every_operator_accepts_its_own_parameters():
    for schema in map(operators.parse_schema, operators.TABLE.read_text().splitlines()):
        assert operators.accepts_count(
            schema.name, sum(not parameter.keyword_only for parameter in schema.parameters)
        )
        assert all(operators.accepts_keyword(schema.name, parameter.name) for parameter in schema.parameters)


@pytest.mark.parametrize("has_known_layout", [True, False])
def test_unknown_archive_version_is_rejected(model_directory, tmp_path, has_known_layout):
    def edit_record(name, content):
        if name.endswith("/archive_version"):
            return b"1"
        return content if has_known_layout or "/models/" not in name else None

    path = rewrite_archive(model_directory / "net.pt2", tmp_path / "model.pt2", edit_record)
    assert "archive_version is '1'" in bridge.inspect(path).obstacles[0].message
    with pytest.raises(UnsupportedModelError, match="archive_version is '1'"):
        bridge.load(path)
