import subprocess
import sys

import pytest

from atlasasm.runtime.budget import cgroup_limits, format_size


def make_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_parent_group_limits_too(tmp_path):
    make_tree(
        tmp_path,
        {
            "proc/self/cgroup": "0::/user/job\n",
            "sys/fs/cgroup/user/job/memory.max": "max\n",
            "sys/fs/cgroup/user/memory.max": "4096\n",
            "sys/fs/cgroup/other/memory.max": "1\n",
        },
    )
    assert list(cgroup_limits(tmp_path)) == [4096]


def test_a_version_1_container_sees_its_group_as_the_root(tmp_path):
    make_tree(
        tmp_path,
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "8192\n",
        },
    )
    assert list(cgroup_limits(tmp_path)) == [8192]


def test_a_system_without_groups(tmp_path):
    assert list(cgroup_limits(tmp_path)) == []


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_default_is_three_quarters_of_a_resource_limit(limit):
    script = (
        "import resource\n"
        "from atlasasm.runtime.budget import default_memory_limit\n"
        f"resource.setrlimit(resource.{limit}, (256 << 20, 256 << 20))\n"
        "print(default_memory_limit() >> 20)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "192\n"


def test_sizes_read_well():
    sizes = [1, 1023, 1024, 3 << 29, 1 << 80]
    texts = ["1 byte", "1023 bytes", "1 KiB", "1.5 GiB", "over 2^80 bytes"]
    assert list(map(format_size, sizes)) == texts
