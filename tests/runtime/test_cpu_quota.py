"""The default number of threads, under cgroups that a private mount namespace pretends to have."""

import os
import subprocess
import sys

import pytest

from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from support.libraries import build_program, run_program
from support.programs import require_program

# A machine of 64 CPUs.
MAIN = """
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include "system.h"
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    memset(set, 0, size);
    memset(set, 0xff, 8);
    return pid;
}
int main(void) { printf("%d", (int)kiln_usable_cpus()); }
"""
MOUNTS = 'mount --bind cgroups /sys/fs/cgroup && mount --bind groups /proc/$$/cgroup && exec "$@"'
CONFINED = """
import os, pathlib, sys
from onnxkiln_service.sandbox.confinement import confine
confine([], pathlib.Path(sys.argv[1]).parent, memory_bytes=1 << 34, file_bytes=1 << 20)
os.execv(sys.argv[1], sys.argv[1:])
"""
VERSION_1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/id/job\n0::/\n"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quota")
    (folder / "main.c").write_text(MAIN)
    source = RUNTIME_SOURCES / "system/linux.c"
    return build_program(folder, "-D_GNU_SOURCE", f"-iquote{RUNTIME_SOURCES}", "main.c", source)


def count_under(folder, groups, files, *command):
    unshare = (require_program("unshare"), "--mount", "--map-root-user")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mount namespaces are not allowed")
    (folder / "groups").write_text(groups)
    (folder / "cgroups").mkdir()
    for name, text in files.items():
        (folder / "cgroups" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "cgroups" / name).write_text(f"{text}\n")
    return int(run_program(*unshare, "sh", "-c", MOUNTS, "sh", *command, cwd=folder))


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/\n", {}, 64),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "10000 100000"}, 1),
        ("0::/a\n", {"a/cpu.max": "9900000 100000", "b/cpu.max": "100000 100000"}, 64),
        (VERSION_1, version_1("cpu/docker/id/job", -1) | version_1("cpu/docker", 500_000), 5),
        (VERSION_1, version_1("cpu", 600_000) | version_1("cpu/other", 100_000), 6),
        (VERSION_1, version_1("cpu", 600_000) | version_1("cpu/job", 200_000), 2),
    ],
)
def test_the_least_quota_applies(program, tmp_path, groups, files, count):
    assert count_under(tmp_path, groups, files, program) == count


def test_a_confined_job_sees_its_quota(program, tmp_path):
    command = (sys.executable, "-c", CONFINED, program)
    assert count_under(tmp_path, "0::/a\n", {"a/cpu.max": "300000 100000"}, *command) == 3
