import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bridge.conformance.java_program import compile_java
from bridge.errors import SetupError

PROGRAM = """
public class Sum {
    public static void main(String[] arguments) {
        System.out.print(new org.bytedeco.pytorch.IValue(Long.parseLong(arguments[0])).toInt() + %d);
    }
}
"""


def test_concurrently_compiled_program_runs_on_presets(tmp_path):
    (tmp_path / "Sum.java").write_text(PROGRAM % 2)
    with ThreadPoolExecutor(3) as pool:
        [program] = set(pool.map(lambda _: compile_java([tmp_path]), range(3)))
    assert subprocess.run(program.build_command("Sum", "40"), capture_output=True, check=True).stdout == b"42"


def test_modified_source_is_recompiled_and_reports_errors(tmp_path):
    source = tmp_path / "Sum.java"
    source.write_text(PROGRAM % 2)
    compile_java([source])
    source.write_text(PROGRAM.replace("%d", "missing"))
    with pytest.raises(SetupError, match="missing cannot be resolved"):
        compile_java([source])
