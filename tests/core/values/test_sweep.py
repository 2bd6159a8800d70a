import json

from tests.support import run_child


def test_random_calls_neither_crash_nor_leak():
    process = run_child("-m", "scripts.sweep", "--calls", 10_000, "--seed", 7)
    assert process.returncode == 0, process.stdout + process.stderr
    counts = json.loads(process.stdout)
    # The sweep must cover both successful and rejected calls.
    assert min(counts["succeeded"], counts["rejected"]) > 3000
    assert counts["members that succeeded"] > 200
