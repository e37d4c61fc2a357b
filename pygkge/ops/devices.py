"""Device selection, and the memory that is available on a device."""

import os
from pathlib import Path

import psutil
import torch

from pygkge.errors import PygkgeError
from pygkge.progress import log

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller (empty in cgroup v2): the limit, the usage, and the reclaimable entry of ``memory.stat``."""


def choose_device(name: str) -> torch.device:
    """Resolve "cpu", "cuda", "cuda:N" or "auto". "auto" is a GPU only if torch can run a kernel on it."""
    if name == "auto":
        try:
            return choose_device("cuda" if torch.cuda.is_available() else "cpu")
        except _UnusableDeviceError as error:
            log.warning("%s; using the CPU", error)
            return torch.device("cpu")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    available = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if name not in available:
        raise PygkgeError(f"device {name!r} is not available; this machine has {', '.join(available)}")
    try:
        torch.ones(1, device=name).add(1).cpu()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise _UnusableDeviceError(f"torch {torch.__version__} cannot run on {name} ({cause})") from error
    return torch.device(name)


class _UnusableDeviceError(PygkgeError):
    """The device exists, but the installed build of torch cannot run a kernel on it."""


def get_available_memory(device: torch.device) -> int:
    """Return the bytes that can still be allocated on ``device``, within any container's limit."""
    if device.type != "cuda":
        return min([psutil.virtual_memory().available, *_get_cgroup_headroom()])
    # The driver reports the free blocks of torch's caching allocator as used.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _get_cgroup_headroom() -> list[int]:
    """Return the bytes left under the memory limit of this process's cgroup and of each ancestor."""
    headroom = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, reclaimable_key = _CGROUP_FILES[controller]
        for ancestor in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            directory = CGROUP_ROOT / controller / ancestor
            try:
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            except OSError, ValueError:  # The group is not mounted here, or its limit is "max".
                continue
            headroom.append(max(0, limit - usage + int(statistics.get(reclaimable_key, 0))))
    return headroom
