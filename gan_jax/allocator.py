"""The one setting of the C allocator that matters to XLA's CPU back end."""

import ctypes
import functools
import importlib.util
import platform


@functools.cache
def reuse_memory() -> None:
    """Has glibc keep large freed blocks. Otherwise every program on a CPU maps its scratch space anew, and loses up to
    two fifths of its time to page faults. It helps only before JAX starts its threads, so it cannot ask JAX whether
    there is an accelerator."""
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if platform.libc_ver()[0] == "glibc" and not accelerated:
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
