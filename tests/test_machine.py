"""The cores and memory that a process may use, on made-up systems."""

import os
import sys

import pytest

from minicaffe import machine

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="makes up Linux systems")


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Sets up eight CPUs, and writes the files given."""
    for constant, name in {"OWN_GROUPS": "own", "CONTROL_GROUPS": "groups", "CPUS": "cpus"}.items():
        monkeypatch.setattr(machine, constant, tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"own": "0::/", "groups/cpu.max": "max 100000"}, 8),
        ({"own": "0::/", "groups/cpu.max": "50000 100000"}, 1),
        ({"own": "0::/hidden/from/a/container", "groups/cpu.max": "200000 100000"}, 2),
        ({"own": "0::/slurm/job/step", "groups/slurm/job/cpu.max": "250000 100000"}, 3),
        ({"own": "0::/slurm/job", "groups/slurm/other/cpu.max": "100000 100000"}, 8),
        (
            {
                "own": "5:memory:/a\n4:cpu,cpuacct:/job",
                "groups/cpu/job/cpu.cfs_quota_us": 400000,
                "groups/cpu/job/cpu.cfs_period_us": 100000,
            },
            4,
        ),
    ],
)
def test_control_groups_ration_the_threads(system, files, expected):
    system(files)
    assert machine.useful_cpus() == expected


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/user/job",
            "groups/user/memory.max": 4096,
            "groups/user/job/memory.max": "max",
        },
        {"own": "5:memory:/job", "groups/memory/job/memory.limit_in_bytes": 4096},
    ],
)
def test_control_groups_limit_the_memory(system, files):
    system(files)
    assert machine.memory_limit() == 4096


@pytest.mark.parametrize(
    ("fast", "slow_speed", "expected"), [(4, 340, 4), (2, 340, 8), (4, 900, 8)]
)
def test_slow_cores_are_used_only_if_they_help(system, fast, slow_speed, expected):
    system({f"cpus/cpu{n}/cpu_capacity": 1024 if n < fast else slow_speed for n in range(8)})
    assert machine.useful_cpus() == expected


def test_an_apple_processor_uses_its_fast_cores(system, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(machine, "_sysctl", {"hw.perflevel0.logicalcpu": 4}.get)
    assert machine.useful_cpus() == 4
