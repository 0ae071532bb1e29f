import dataclasses
import json

import pytest

from unifiedqa_v2.qa.example import Example, Format


def test_an_example_is_an_immutable_value():
    first, second = (Example(id="0", format=Format.YES_NO, question="Is it?") for _ in range(2))
    assert len({first, second}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.answers = ("yes",)


def test_formats_keep_the_names_that_cards_and_stored_files_use():
    assert json.dumps(list(Format)) == '["extractive", "abstractive", "multiple_choice", "yes_no"]'
