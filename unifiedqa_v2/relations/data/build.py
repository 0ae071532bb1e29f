"""`uqa relations build`: prepares UWRE and SQuAD, and every task that is made from them."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator

from etils import epath

from unifiedqa_v2.datasets import archives, cards, preparation, prepared
from unifiedqa_v2.datasets.cards import SPLITS
from unifiedqa_v2.datasets.readers import relations as readers
from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.relations.data.challenge import challenge_set, with_harder_negatives
from unifiedqa_v2.relations.data.no_answer_found import with_token
from unifiedqa_v2.relations.data.other_names import with_other_names
from unifiedqa_v2.relations.data.sampling import Rows, sample, split_by
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.files import move
from unifiedqa_v2.storage.manifests import Manifest, read_manifest, write_manifest

_RECORD = Manifest("relations_fold.json", version=1, key="fold", writer="uqa relations build")
# The suffix of each sample's task, and its training rows.
AMOUNTS = {"1k": 10**3, "10k": 10**4, "100k": 10**5, "1m": 10**6}
_SQUAD = "squad1_1"
_DRAFT = ".relations.incomplete"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Builder:
    data_dir: epath.Path
    fold: int = 0
    seed: int = 0

    def build(self, uwre: epath.Path | None, squad: epath.Path | None) -> None:
        """`uwre` is a folder or one file, and `squad` a folder. None downloads, if it must."""
        if min(self.fold, self.seed) < 0:
            raise UserError("the fold and the seed cannot be negative")
        if uwre and not uwre.exists():
            raise UserError(f"--uwre {uwre}: there is no such file or folder")
        if squad and not squad.is_dir():
            raise UserError(f"--squad {squad} is not a folder")
        outputs.check_manifest(self.data_dir, _RECORD, [])
        self._refuse_another_fold()
        self._squad(squad)
        # Built aside, so that a bad file or Ctrl-C leaves the earlier build as it was.
        draft = self.data_dir / _DRAFT
        draft.rmtree(missing_ok=True)
        try:
            dataclasses.replace(self, data_dir=draft)._uwre(uwre)
            self._replace_uwre(draft)
        finally:
            draft.rmtree(missing_ok=True)

    def _uwre(self, path: epath.Path | None) -> None:
        if path and not path.is_dir():
            self._split_file(path)
        else:
            self._published_splits(path)
        self._harder_negatives()
        self._samples("uwre", of="uwre_entity")
        self._samples("uwre_plus", of="uwre_plus")

    def _replace_uwre(self, draft: epath.Path) -> None:
        made = [c for c in cards.catalogue().values() if c.folder == "uwre" and c.built_by]
        splits = [(card.name, split) for card in made for split in card.splits]
        # All go first, since any split of the earlier build could overlap with the new ones.
        for split in splits:
            prepared.path(*split, self.data_dir).unlink(missing_ok=True)
        write_manifest(self.data_dir, _RECORD, {"fold": self.fold, "seed": self.seed})
        for split in splits:
            if (path := prepared.path(*split, draft)).exists():
                move(path, prepared.path(*split, self.data_dir))

    def _refuse_another_fold(self) -> None:
        """One fold's test relations are another's training data, and so with seeds."""
        path = self.data_dir / _RECORD.file
        if not path.exists() or not prepared.is_prepared("uwre_relation", "test", self.data_dir):
            return
        before = read_manifest(self.data_dir, _RECORD)
        if (before["fold"], before["seed"]) != (self.fold, self.seed):
            raise UserError(
                f"{self.data_dir} holds fold {before['fold']} with seed {before['seed']}; "
                "give each fold and seed a --data-dir of its own"
            )

    def _squad(self, folder: epath.Path | None) -> None:
        card = cards.card("squad_negatives")
        if folder or not self._use_prepared_squad(card):
            self._prepare_whole(card, folder)
        for split in card.splits:
            rows = self._rows(card.name, split)
            self._write("squad_no_answer_found", split, map(with_token, rows()))
            self._write("squad_other_names", split, with_other_names(rows, self.seed))

    def _use_prepared_squad(self, card: cards.Card) -> bool:
        def has(name: str) -> bool:
            return all(prepared.is_prepared(name, split, self.data_dir) for split in card.splits)

        if not has(card.name) and has(_SQUAD):
            _log.info(
                "Using the prepared %s. It has no offsets, so a negative lacks every sentence with"
                " an answer's text; --squad takes out only those that were annotated",
                _SQUAD,
            )
            for split in card.splits:
                whole = Split(card, split, [])
                paragraphs = readers.squad_paragraphs(self._rows(_SQUAD, split)())
                rows = whole.read(readers.with_negatives, {"paragraphs": paragraphs})
                self._write(card.name, split, rows)
        return has(card.name)

    def _split_file(self, path: epath.Path) -> None:
        def rows() -> Iterator[Example]:
            whole = Split(cards.card("uwre_relation"), "train", [[archives.File(str(path), path)]])
            return whole.read(readers.uwre, {})

        self._split("relation", rows)
        self._split("entity", rows)

    def _published_splits(self, folder: epath.Path | None) -> None:
        remedy = "; to split a single file, give that file as --uwre"
        self._prepare_whole(self._card_of_fold("uwre_relation"), folder, remedy)
        if folder and any(
            archives.matches(f.name, "entity_splits/*") for f in archives.walk(folder, ())
        ):
            self._prepare_whole(self._card_of_fold("uwre_entity"), folder)
        else:
            _log.warning("There is no entity_splits folder: splitting this fold's training file")
            self._split("entity", self._rows("uwre_relation", "train"))

    def _split(self, field: str, rows: Rows) -> None:
        for split, part in split_by(field, rows, self.seed).items():
            self._write(f"uwre_{field}", split, part)

    def _harder_negatives(self) -> None:
        rows = {split: self._rows("uwre_entity", split) for split in SPLITS}
        self._write("uwre_challenge", "test", challenge_set(rows["test"], self.seed))
        for split in SPLITS:
            self._write("uwre_plus", split, with_harder_negatives(rows[split], self.seed))

    def _samples(self, prefix: str, of: str) -> None:
        total = prepared.count(of, "train", self.data_dir)
        for suffix, size in AMOUNTS.items():
            name = f"{prefix}_{suffix}"
            self._write(name, "train", sample(self._rows(of, "train")(), size, total, self.seed))
            for split in SPLITS[1:]:
                prepared.write(name, split, self.data_dir, self._rows(of, split)())
            if size > total:
                _log.warning("%s holds all %d rows of %s; none larger is built", name, total, of)
            if size >= total:
                return

    def _card_of_fold(self, name: str) -> cards.Card:
        card = cards.card(name)
        [layout] = card.layouts
        splits = {
            split: (pattern.replace("FOLD", str(self.fold)),)
            for split, (pattern,) in layout.splits.items()
        }
        layout = dataclasses.replace(layout, splits=splits)
        return dataclasses.replace(card, layouts=(layout,), built_by="")

    def _prepare_whole(self, card: cards.Card, folder: epath.Path | None, remedy: str = "") -> None:
        outcome = preparation.prepare(card, self.data_dir, folder)
        if outcome.missing:
            raise UserError(f"found {', '.join(outcome.missing.values())} in {folder}{remedy}")
        for split, count in outcome.counts.items():
            _report(card.name, split, count)

    def _rows(self, name: str, split: str) -> Rows:
        return functools.partial(prepared.examples, name, split, self.data_dir)

    def _write(self, name: str, split: str, rows: Iterable[Example]) -> None:
        _report(name, split, prepared.write(name, split, self.data_dir, rows))


def _report(name: str, split: str, count: int) -> None:
    _log.info("%s: %s %s", name, f"{count:,}", split)
