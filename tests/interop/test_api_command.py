import json

import pytest
from click.testing import CliRunner

from bridge.cli import main
from bridge.conformance.java_program import compile_java
from tests.support import ROOT, run_command


def run_api_command(*arguments):
    return CliRunner().invoke(main, ["api", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("SGD", ["bridge.java.SGD(...)", "  SGD(TensorVector, SGDOptions)", "obj.step(...)", "zero_grad"]),
        ("IValue", ["its objects are bridge.IValue", "toInt  ->  value.to_int()", "not in Python: "]),
        ("IValue.to_int", ["IValue.toInt  ->  value.to_int()\n  long toInt()"]),
        ("Tensor.sizes", ["bridge.java.Tensor.sizes(obj)"]),
        ("matmul", ["bridge.java.torch.matmul(...)", "aten::matmul(Tensor self, Tensor other) -> Tensor"]),
        ("bridge.java.torch.zeros", ["static Tensor zeros(long...)"]),
        ("torch", ["Functions:", "matmul", "ScalarType"]),
        ("aten::add", ["bridge.ops.aten.add", "aten::add.Scalar("]),
        ("java.util.Map.Entry", ["getKey  ->  obj.get_key()"]),
    ],
)
def test_api_lists_overloads(name, parts):
    result = run_api_command(name)
    assert result.exit_code == 0
    assert [part for part in parts if part not in result.stdout] == []


def test_api_prints_single_overload_as_json():
    [match] = json.loads(run_api_command("ops.aten.add.Tensor", "--json").stdout)["matches"]
    assert match["overloads"] == [
        {
            "python": "bridge.ops.aten.add.Tensor",
            "schema": "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
        }
    ]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("linearimpl", "did you mean LinearImpl"),
        ("torch.matmull", "did you mean matmul"),
        ("aten::sofmax", "did you mean aten::softmax"),
        ("SGD.stepp", "did you mean step"),
        ("com.acme.Absent", "--classpath"),
        ("", "unknown class, function or operator"),
        ("a..b::\x1b[2J", "unknown class, function or operator"),
    ],
)
def test_api_suggests_similar_names(name, hint):
    result = run_api_command(name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert hint in result.stderr
    assert "\x1b" not in result.stderr


def test_api_finds_class_on_classpath():
    classes = compile_java([ROOT / "examples" / "DigitService.java"]).classes
    process = run_command("api", "com.acme.DigitService", "--classpath", classes)
    assert (
        "topGuesses  ->  obj.top_guesses(...)\n  List<DigitService.Guess> topGuesses(Tensor, int)"
        in process.stdout
    )
