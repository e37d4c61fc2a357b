"""Process-wide ``malloc`` settings. Only the CLI changes them, since it owns its process."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_allocator() -> None:
    """Make glibc reuse a training step's large buffers, instead of unmapping and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # glibc < 2.35 rejects an mmap threshold above 32 MB. The trim threshold alone would fix it at 128 KB.
        if libc.mallopt(M_MMAP_THRESHOLD, 2**26) or libc.mallopt(M_MMAP_THRESHOLD, 2**25):
            libc.mallopt(M_TRIM_THRESHOLD, 2**29)
