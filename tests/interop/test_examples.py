import re

import numpy as np

import bridge
from tests.support import ROOT, run_child, run_python

EXAMPLES = ROOT / "examples"


def test_java_service_matches_model_predictions():
    process = run_child(EXAMPLES / "java_service.py")
    images, labels = np.load(EXAMPLES / "digits.npy"), np.load(EXAMPLES / "digit_labels.npy")
    digits = bridge.load(EXAMPLES / "digits.pt")(images).argmax(axis=1)
    assert (process.returncode, process.stderr) == (0, "")
    assert (
        f"{(digits == labels).sum()} of 300 correct\nread: {digits[:3].tolist()}\nguess: {digits[0]} "
        in process.stdout
    )
    assert f"inbox: {{'first': {digits[0]}, 'second': {digits[1]}}}" in process.stdout
    assert "count must be from 1 to 10, not 11" in process.stdout


def test_training_reduces_loss_in_constant_memory():
    assert "jpype" not in (EXAMPLES / "train.py").read_text().lower()
    stdout = run_python(
        """
        import builtins, runpy, sys, jpype
        # JavaCPP counts every native object that has not been freed, regardless of its owner.
        count = lambda: jpype.JClass("org.bytedeco.javacpp.Pointer").totalCount()
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0], {"print": lambda line: builtins.print(line, count())})
        """,
        EXAMPLES / "train.py",
        1000,
    )
    reports = re.findall(r"loss ([\d.]+), (\d+) native objects (\d+)", stdout)
    losses, handles, pointers = np.array(reports, float).T
    assert losses[0] > 2
    assert losses[-1] < 0.02
    assert len(set(handles)) == 1
    assert pointers[-1] <= pointers[1]
    assert int(re.search(r"(\d+) of 60", stdout)[1]) >= 50
