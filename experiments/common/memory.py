"""Has the C library keep freed memory, in a process that is offgate's own."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_MOST_UNUSED_BYTES = 2**30


def reuse_freed() -> None:
    """Makes glibc reuse large blocks. Call it before JAX starts its threads.

    XLA allocates a program's working memory at every call. By default glibc maps that afresh and
    pays a fault for each page. Only its first arena can hold large blocks, so all threads get that.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, _MOST_UNUSED_BYTES)
