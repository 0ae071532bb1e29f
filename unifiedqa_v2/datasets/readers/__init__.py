"""The readers that a card can name. Each turns one file layout into a stream of Examples."""

import functools
import itertools
import logging
from collections.abc import Iterator

from unifiedqa_v2.datasets import user_files
from unifiedqa_v2.datasets.readers import (
    free_text,
    hub,
    multiple_choice,
    relations,
    released,
    yes_no,
)
from unifiedqa_v2.datasets.readers.split import Split, SplitReader
from unifiedqa_v2.datasets.user_files.settings import ColumnNames
from unifiedqa_v2.qa.example import Example, Format


def user_file(
    split: Split,
    index_base: int | None = None,
    columns: ColumnNames | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Iterator[Example]:
    """Any file that `uqa train FILE` takes."""
    read = functools.partial(
        user_files.read_examples,
        index_base=index_base,
        columns=columns,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    for file in itertools.chain(*split.parts):
        without_options = 0
        for example in read(file.path):
            without_options += not example.options
            yield example
        if without_options and split.format is Format.MULTIPLE_CHOICE:
            message = "%s: %d questions have no options, and the metric choice scores those 0"
            logging.getLogger(__name__).warning(message, file.name, without_options)


_ALL: tuple[SplitReader, ...] = (
    free_text.drop,
    free_text.mrqa,
    free_text.narrativeqa,
    free_text.newsqa,
    free_text.newsqa_csv,
    free_text.nq_open,
    free_text.qaconv,
    free_text.record,
    free_text.ropes,
    free_text.squad,
    free_text.tweetqa,
    hub.hub_ai2,
    hub.hub_multirc,
    hub.hub_narrativeqa,
    hub.hub_race,
    hub.hub_ropes,
    hub.hub_squad,
    hub.hub_squad_with_negatives,
    multiple_choice.ai2,
    multiple_choice.ai2_with_paragraph,
    multiple_choice.columns,
    multiple_choice.dream,
    multiple_choice.headqa,
    multiple_choice.mcscript,
    multiple_choice.mctest,
    multiple_choice.mmlu,
    multiple_choice.onestopqa,
    multiple_choice.processbank,
    multiple_choice.qasc_two_step,
    multiple_choice.quail,
    multiple_choice.race,
    relations.squad_with_negatives,
    relations.uwre,
    released.unifiedqa_tsv,
    user_file,
    yes_no.boolq,
    yes_no.boolq_np,
    yes_no.multirc,
    yes_no.multirc_superglue,
    yes_no.pubmedqa,
    yes_no.strategyqa,
)
READERS = {reader.__name__: reader for reader in _ALL}
