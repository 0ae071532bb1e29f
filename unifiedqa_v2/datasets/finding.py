"""Matches a card's patterns to the files of a folder or a download."""

import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from etils import epath

from unifiedqa_v2.datasets import archives
from unifiedqa_v2.datasets.archives import File
from unifiedqa_v2.datasets.card_types import Card, FileLayout
from unifiedqa_v2.errors import UserError


def own_folder(card: Card, source_dir: epath.Path, several_datasets: bool) -> epath.Path:
    """Many datasets have a train.jsonl, so among several each needs a folder in its own name."""
    own_names = (card.name, card.folder)
    if source_dir.name in own_names:
        return source_dir
    for name in own_names:
        if (source_dir / name).is_dir():
            return source_dir / name
    if several_datasets:
        raise UserError(f"{source_dir} has no folder named {card.folder}")
    return source_dir


def by_pattern(
    card: Card, layouts: Iterable[FileLayout], loose: list[File], scratch: Path
) -> dict[str, list[File]]:
    """The files for each of the layouts' patterns. Archives are opened for those not loose."""
    patterns = {p for layout in layouts for split in layout.splits.values() for p in split}
    found = {p: [file for file in loose if archives.matches(file.name, p)] for p in patterns}
    wanted = [pattern for pattern in patterns if not found[pattern]]
    sources = [*card.sources, *(source for layout in card.layouts for source in layout.sources)]
    passwords = {PurePosixPath(source.url).name: source.password for source in sources}
    for archive in loose if wanted else ():
        name = PurePosixPath(archive.name).name
        if name in passwords and archives.is_archive(name):
            into = Path(tempfile.mkdtemp(dir=scratch))
            members = archives.unpack(archive, passwords[name], wanted, into)
            for pattern in wanted:
                found[pattern] += [file for file in members if archives.matches(file.name, pattern)]
    return found


def ordered(pattern: str, candidates: list[File]) -> list[File]:
    """Puts the files in a fixed order, 2.txt before 10.txt, and refuses a second copy of any."""
    depth = len(PurePosixPath(pattern).parts)
    by_ending: dict[str, File] = {}
    for file in candidates:
        ending = "/".join(PurePosixPath(file.name).parts[-depth:])
        if by_ending.setdefault(ending, file) is not file:
            twin = by_ending[ending].name
            raise UserError(f"both {twin} and {file.name} match {pattern}; give --from one folder")
    return [by_ending[ending] for ending in sorted(by_ending, key=archives.natural_order)]
