"""Starts the `uqa` command."""

import os

from unifiedqa_v2.runtime import allocator


def start() -> None:
    allocator.restart_with_huge_pages()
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
