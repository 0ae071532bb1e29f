"""Starts the `uqa` command, with an allocator that suits XLA."""

import os
import sys

# XLA on a CPU takes its working memory afresh at every step, and by default glibc gives it back
# to the system each time. Faulting it in again is a fifth of a training step. So large blocks
# come in huge pages, and those up to 32 MiB are kept for the next step.
ALLOCATOR = (
    "glibc.malloc.hugetlb=1"
    f":glibc.malloc.mmap_threshold={2**25}"
    f":glibc.malloc.top_pad={2**26}"
    f":glibc.malloc.trim_threshold={2**28}"
)


def start() -> None:
    if sys.platform == "linux" and "UQA_ALLOCATOR_SET" not in os.environ:
        # glibc reads its settings only as a process starts. The user's own come last, and win.
        settings = ":".join(filter(None, [ALLOCATOR, os.environ.get("GLIBC_TUNABLES")]))
        changes = {"GLIBC_TUNABLES": settings, "UQA_ALLOCATOR_SET": "1"}
        os.execve(sys.executable, sys.orig_argv, os.environ | changes)
    from unifiedqa_v2.cli.main import main

    try:
        main()
    except SystemExit as exit:
        if exit.code == 1:
            # Python would wait for the threads that are still trying to reach the storage.
            os._exit(1)
        raise


if __name__ == "__main__":
    start()
