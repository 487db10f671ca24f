"""What this process may use of the machine, from which the default limits follow."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def memory_bytes(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of the cgroups around this process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _limit_files(root):
        with suppress(OSError, ValueError):  # no limit is no file, or "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files(root: Path) -> list[Path]:
    files, top = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            groups = [group := Path(name.lstrip("/")), *group.parents]
            if not controllers:  # cgroup v2
                files += [top / each / "memory.max" for each in groups]
            elif "memory" in controllers.split(","):
                files += [top / "memory" / each / "memory.limit_in_bytes" for each in groups]
    return files
