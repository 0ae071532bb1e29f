"""Starts the `uqa` command."""

import gc
import os

from unifiedqa_v2.runtime import allocator

# Importing and tracing make a million objects that stay. By default, looking for cycles among them
# takes a seventh of a short command.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def start() -> None:
    allocator.restart_with_huge_pages()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from unifiedqa_v2.cli.main import main

    try:
        main()
    except SystemExit as exit:
        if exit.code == 1:
            # Python would wait for the threads that are still trying to reach the storage.
            os._exit(1)
        raise
    finally:
        # Or Python would look through them all again, several times, as it exits.
        gc.freeze()


if __name__ == "__main__":
    start()
