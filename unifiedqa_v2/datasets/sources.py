"""Tasks, mixtures and users' files behind one interface, for whatever reads examples."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import cards, commands, mixtures, prepared
from unifiedqa_v2.datasets.user_files import read_questions
from unifiedqa_v2.datasets.user_files.settings import ColumnNames, FileSettings, column_names
from unifiedqa_v2.datasets.user_files.source import opened
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.formats import format_named
from unifiedqa_v2.storage.files import is_remote

SEQIO_PREFIX = "uqa_"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """One split of one task, or one file."""

    name: str
    examples: Callable[[], Iterator[Example]]
    # Changes when the examples do. For a file this reads it, so it is worked out on demand.
    fingerprint: Callable[[], str]
    # Both None for a file.
    card: cards.Card | None = None
    split: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """Which data a command works on."""

    names: Sequence[str]
    # Tasks, mixtures or patterns such as `arc_*` to leave out.
    without: Sequence[str] = ()
    data_dir: str | None = None
    # The rest are the `FileSettings` of every file, in the form that gin and flags give.
    index_base: int | None = None
    format: str | None = None
    columns: ColumnNames | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    remembered_columns: ColumnNames | None = None

    def file_settings(self) -> FileSettings:
        return FileSettings(
            columns=column_names(self.columns),
            encoding=self.encoding,
            skip_bad_rows=self.skip_bad_rows,
            index_base=self.index_base,
            format=format_named(self.format) if self.format else None,
            remembered=column_names(self.remembered_columns),
        )

    def sources(self, split: str | None) -> list[Source]:
        """Every task and file that is named. A split of None is each task's evaluation split."""
        files = [name for name in self.names if is_file(name)]
        found = self._tasks(split)
        missing = [task for task in found if not self._is_prepared(task)]
        if len(found) == len(missing) == 1:
            found[0].fingerprint()  # Raises, with the command that prepares it.
        if missing:
            names = [task.name for task in missing]
            remedy = f"run {commands.to_prepare(names, self.data_dir)}"
            if len(missing) < len(found):
                remedy += f", or leave them out: {commands.again_without(self.without, names)}"
            raise UserError(
                f"{len(missing)} of {len(found)} tasks have no prepared {split or 'evaluation'} "
                f"split in {locations.data_dir(self.data_dir)}: {remedy}"
            )
        for path in dict.fromkeys(files):
            taken = {source.name for source in found}
            name = os.path.basename(path)
            found.append(self._file(path, path if name in taken else name))
        return found

    def prepared_sources(self, split: str | None) -> list[Source]:
        """Those of the named tasks that have this split ready."""
        return [task for task in self._tasks(split) if self._is_prepared(task)]

    def default_temperature(self) -> float | None:
        """1 where each row counts alike, as in several files of a user's. None: each task does."""
        if all(map(is_file, self.names)):
            return 1
        first, *others = self.names
        return None if others else mixtures.own_temperature(catalogue_name(first))

    def _tasks(self, split: str | None) -> list[Source]:
        groups = [catalogue_name(name) for name in self.names if not is_file(name)]
        names = mixtures.members(groups, self.without) if groups else []
        catalogue = cards.catalogue() if names else {}
        return [self._task(catalogue[name], split or catalogue[name].eval_split) for name in names]

    def _task(self, card: cards.Card, split: str) -> Source:
        where = (card.name, split, locations.data_dir(self.data_dir))
        return Source(
            name=card.name,
            examples=functools.partial(prepared.examples, *where),
            fingerprint=functools.partial(prepared.fingerprint, *where),
            card=card,
            split=split,
        )

    def _file(self, path: str, name: str) -> Source:
        if is_remote(path):
            with opened(path):
                pass  # A wrong path shows now, before any work.
        elif not os.path.exists(path):
            # As for gin files, a name under the bundled folder will do.
            if not (bundled := locations.CARDS_DIR / path).is_file():
                raise UserError(f"{path}: there is no such file")
            path = str(bundled)
        elif not os.path.isfile(path):
            raise UserError(f"{path}: this must be a plain file, not a folder or a pipe")

        settings = self.file_settings()

        @functools.cache
        def fingerprint() -> str:
            with opened(path) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            columns = sorted({**settings.remembered, **settings.columns}.items())
            given = (settings.format, columns, settings.encoding, settings.skip_bad_rows)
            return "-".join(map(str, [digest, self.index_base, *filter(None, given)]))

        examples = functools.partial(read_questions, path, settings)
        return Source(name=name, examples=examples, fingerprint=fingerprint)

    def _is_prepared(self, task: Source) -> bool:
        return prepared.is_prepared(task.name, task.split or "", locations.data_dir(self.data_dir))


def is_file(name: str) -> bool:
    """The catalogue's names have no dot or slash, and win over a file of the same name."""
    return not in_catalogue(name) and ("." in name or "/" in name or os.path.isfile(name))


def in_catalogue(name: str) -> bool:
    return name.isidentifier() and mixtures.is_known(catalogue_name(name))


def catalogue_name(name: str) -> str:
    return name.removeprefix(SEQIO_PREFIX)
