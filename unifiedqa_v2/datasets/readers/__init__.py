"""The readers that a card can name. Each turns one file layout into a stream of Examples."""

from collections.abc import Iterator

from unifiedqa_v2.datasets.readers import free_text, multiple_choice, relations, released, yes_no
from unifiedqa_v2.datasets.readers.split import Reader, Split
from unifiedqa_v2.qa.example import Example


def user_file(split: Split) -> Iterator[Example]:
    """Any file that `uqa train FILE` takes."""
    from unifiedqa_v2.datasets import user_files

    for part in split.parts:
        for file in part:
            yield from user_files.read_examples(file.path)


_ALL: tuple[Reader, ...] = (
    free_text.drop,
    free_text.narrativeqa,
    free_text.newsqa,
    free_text.newsqa_csv,
    free_text.nq_open,
    free_text.qaconv,
    free_text.record,
    free_text.ropes,
    free_text.squad,
    free_text.tweetqa,
    multiple_choice.ai2,
    multiple_choice.columns,
    multiple_choice.dream,
    multiple_choice.headqa,
    multiple_choice.mcscript,
    multiple_choice.mctest,
    multiple_choice.mmlu,
    multiple_choice.onestopqa,
    multiple_choice.processbank,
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
