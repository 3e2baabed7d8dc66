"""Keeping freed memory for reuse, in loops that allocate the same large arrays again and again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8
# Where glibc's own adjustment of these ends once large blocks have been freed; any `mallopt` stops it.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
# A thread's own arena is made of 64 MiB mappings, which go back to the kernel whatever the other settings.
KEEPING = USUAL | {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1, M_ARENA_MAX: 1}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands large freed blocks back to the kernel, which must then clear fresh pages for the next.

    For the paper's network on a CPU, that takes twice as long as the arithmetic.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in KEEPING.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in USUAL.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)
