"""Making it safe, on Linux, to build Panda3D's objects on one thread while another draws.

Panda3D's Linux builds carry an allocator of their own, which grows by `sbrk`. So does glibc's on the main thread, where
the graphics driver allocates without the GIL. Each has its own lock and `sbrk` has none, so if both grow at once the
heap is corrupted. Both fall back on `mmap` where `sbrk` fails, so we see to it that it always does. Neither
has a setting that keeps it off `sbrk`, so there is no way to move only one of them.
"""

import ctypes
import mmap
import platform
import sys


def freeze_break() -> None:
    """Called at import, which is the one moment that comes before every decoder, a game's own included."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        libc, pointer, number = ctypes.PyDLL(None), ctypes.c_void_p, ctypes.c_int
        libc.sbrk.restype = libc.mmap.restype = pointer
        libc.sbrk.argtypes = [ctypes.c_ssize_t]
        libc.mmap.argtypes = [pointer, ctypes.c_size_t, number, number, number, ctypes.c_long]
        # An allocator shrinks only a heap that ends at the break, so the last page becomes ours.
        libc.sbrk(mmap.PAGESIZE + -libc.sbrk(0) % mmap.PAGESIZE)
        # And the break cannot grow into a mapping. The address is only a hint, so nothing is ever mapped over.
        libc.mmap(libc.sbrk(0), mmap.PAGESIZE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
