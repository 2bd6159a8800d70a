import pytest

from bridge.runtime.cpu_count import count_physical_cores


@pytest.mark.parametrize(
    ("cpu_indices", "expected"),
    [(range(8), 4), ([0, 4], 1), ([0, 1], 2), ([0, 1, 4, 5], 2), ([0, 4, 8, 9], 3)],
    ids=["all CPUs", "one core", "two cores", "cpuset with SMT", "partly unreadable"],
)
def test_core_count_includes_only_allowed_cpus(tmp_path, cpu_indices, expected):
    for index in range(8):
        topology = tmp_path / f"cpu{index}" / "topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{index % 4},{index % 4 + 4}\n")
    assert count_physical_cores(cpu_indices, tmp_path) == expected


def test_core_count_equals_cpu_count_without_topology(tmp_path):
    assert count_physical_cores(range(6), tmp_path) == 6
