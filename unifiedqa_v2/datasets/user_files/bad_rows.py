"""Stops at bad rows and names them, or goes on without them and counts them."""

import functools
import itertools
import logging
from collections.abc import Iterator

from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import can_read_twice, error_at
from unifiedqa_v2.errors import UserError

_MOST_NAMED = 5
# How far past a bad row others are sought, so that a huge file is still refused quickly.
_MOST_SEARCHED = 100_000


class Misread(UserError):
    """One row shows that the whole file is misunderstood, so to skip it would not help."""


def good_rows[Item](
    path: str, schema: Schema, items: Iterator[tuple[str, Item | UserError]]
) -> Iterator[Item]:
    bad: list[tuple[str, UserError]] = []
    good = skipped = 0
    for place, item in items:
        if not isinstance(item, UserError):
            good += 1
            yield item
        elif isinstance(item, Misread):
            raise error_at(path, place, item)
        elif schema.settings.skip_bad_rows:
            bad += [(place, item)] * (len(bad) <= _MOST_NAMED)
            skipped += 1
        else:
            bad = [(place, item), *(_others(items) if can_read_twice(path) else ())]
            for where, cause in bad:
                if isinstance(cause, Misread):
                    raise error_at(path, where, cause)
            them = "them" if bad[1:] else "it"
            raise UserError(f"{path}, {_named(bad)}. --skip-bad-rows goes on without {them}")
    if skipped and not good:
        raise UserError(f"{path}, {_named(bad)}. Every row is bad")
    if not good:
        raise UserError(f"{path}: there are no {schema.noun} in this file")
    if skipped:
        warn_once(f"{path}: skipped {skipped:,} bad rows of {good + skipped:,}: {_named(bad)}")


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """A command may read a file several times."""
    logging.getLogger(__name__).warning("%s", message)


def _others(items: Iterator[tuple[str, object]]) -> Iterator[tuple[str, UserError]]:
    searched = itertools.islice(items, _MOST_SEARCHED)
    bad = ((place, item) for place, item in searched if isinstance(item, UserError))
    try:
        yield from itertools.islice(bad, _MOST_NAMED)
    except UserError:
        return  # The rest cannot be read at all, which shows once these are mended.


def _named(bad: list[tuple[str, UserError]]) -> str:
    places: dict[str, list[str]] = {}
    for place, cause in bad[:_MOST_NAMED]:
        places.setdefault(str(cause), []).append(place)
    parts = (
        f"{first}: {cause}" + (f" (also {'; '.join(others)})" if others else "")
        for cause, (first, *others) in places.items()
    )
    return ". ".join(parts) + ". There are more" * (len(bad) > _MOST_NAMED)
