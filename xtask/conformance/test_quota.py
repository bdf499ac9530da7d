"""Threads follow a container's CPU quota. Needs two cores, and `unshare` with user namespaces."""

import re

from programs import KVERN, run

# In a mount namespace of its own, the process is shown a made-up cgroup. No real one is touched.
IN_CGROUP = """
mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup
echo 0::/ > membership && mount --bind membership /proc/$$/cgroup
echo cpu > cgroup.controllers && echo "$1 100000" > cpu.max
exec "$0" devices
"""


def threads(quota: str) -> int:
    devices = run(
        "unshare", "--map-root-user", "--mount", "sh", "-ec", IN_CGROUP, KVERN, quota
    ).stdout.decode()
    return int(re.findall(r"(\d+) threads?", devices)[0])


def test_a_quota_of_one_cpu_gives_one_thread() -> None:
    assert threads("max") > 1, "this check needs two cores"
    assert threads("100000") == 1
