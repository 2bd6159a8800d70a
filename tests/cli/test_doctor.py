import json

from tests.support import run_command


def test_doctor_reports_libtorch_configuration():
    completed = run_command("doctor", "--json", env={"TORCHBRIDGE_THREADS": 1})
    report = json.loads(completed.stdout)
    assert (completed.returncode, report["ok"]) == (0, True)
    assert int(report["java"]["version"].split(".")[0]) >= 25
    assert len(report["jars"]["verified"]) == 6
    libtorch = report["libtorch"]
    assert (libtorch["version"], libtorch["threads"]) == ("2.10.0", 1)
    assert libtorch["blas"]
    assert any("torch_cpu" in library for library in libtorch["libraries"])


def test_doctor_reports_all_independent_failures(tmp_path):
    invalid_settings = {"JAVA_HOME": tmp_path, "CACHE": tmp_path, "OFFLINE": 1, "JARS": None}
    env = {f"TORCHBRIDGE_{name}": value for name, value in invalid_settings.items()}
    completed = run_command("doctor", env=env | {"HOME": tmp_path, "USERPROFILE": tmp_path})
    assert completed.returncode == 1
    for expected in (
        "python: ok",
        "java: FAILED",
        "not a Java installation",
        "jars: FAILED",
        "offline mode",
    ):
        assert expected in completed.stdout


def test_doctor_reports_startup_failure():
    completed = run_command("doctor", "--json", env={"TORCHBRIDGE_JVM_OPTIONS": "-Xmx1k"})
    assert completed.returncode == 1
    assert "-Xmx1k" in json.loads(completed.stdout)["libtorch"]["error"]


def test_doctor_reports_invalid_environment_variable():
    completed = run_command("doctor", env={"TORCHBRIDGE_THREADS": "many"})
    assert completed.returncode == 1
    assert "TORCHBRIDGE_THREADS must be" in completed.stdout
