"""Tunes glibc's allocator for XLA on a CPU.

XLA allocates its working memory afresh at every step, and by default glibc gives it back to the
system each time. Faulting it in again takes a fifth of a training step.
"""

import ctypes
import os
import sys

from unifiedqa_v2.runtime.platforms import accelerator_is_wanted

# Blocks of up to 32 MiB are kept for the next step. Each has its number for `mallopt`.
_SETTINGS = {"mmap_threshold": (-3, 2**25), "top_pad": (-2, 2**26), "trim_threshold": (-1, 2**28)}
TUNABLES = ":".join(
    ["glibc.malloc.hugetlb=1", *(f"glibc.malloc.{k}={size}" for k, (_, size) in _SETTINGS.items())]
)


def restart_with_huge_pages() -> None:
    """glibc takes that setting only as a process starts. The user's own come last, and win."""
    if _is_worth_tuning():
        settings = ":".join(filter(None, [TUNABLES, os.environ.get("GLIBC_TUNABLES")]))
        changes = {"GLIBC_TUNABLES": settings, "UQA_ALLOCATOR_SET": "1"}
        os.execve(sys.executable, sys.orig_argv, os.environ | changes)


def keep_working_memory() -> None:
    """All but the huge pages, for a program that cannot be restarted."""
    if _is_worth_tuning():
        for name, (number, size) in _SETTINGS.items():
            if name not in os.environ.get("GLIBC_TUNABLES", ""):
                ctypes.CDLL(None).mallopt(number, size)


def _is_worth_tuning() -> bool:
    untuned = sys.platform == "linux" and "UQA_ALLOCATOR_SET" not in os.environ
    return untuned and not accelerator_is_wanted()
