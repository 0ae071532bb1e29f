import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unifiedqa_v2.qa.encoding import input_text, normalise, option_label, target_text
from unifiedqa_v2.qa.example import NO_ANSWER, SPAN_SEPARATOR, Example, Format


def encoded(**fields):
    return input_text(Example(id="0", format=Format.ABSTRACTIVE, question="Who?", **fields))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "who?"),
        ({"context": "Ann did."}, r"who? \n ann did."),
        ({"context": "Ann did.", "title": "The_Deed"}, r"who? \n (the_deed) ann did."),
        ({"options": ("Ann", "Bo")}, r"who? \n (a) ann (b) bo"),
        ({"options": ("Ann", "Bo"), "context": "Ann."}, r"who? \n (a) ann (b) bo \n ann."),
        ({"options": ("Ann",), "context": "Ann.", "spaced": False}, r"who? \n (a) ann\nann."),
        ({"context": "One.\nTwo.\tThree."}, r"who? \n one. two. three."),
        ({"context": "ignored", "laid_out": r"As  It\nCame"}, r"as it\ncame"),
        ({"options": ("Ann's", "Bo's", "Cy's")}, r"who? \n (a) anns (b) bo's (c) cys"),
    ],
)
def test_input_layout(fields, expected):
    assert encoded(**fields) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (NO_ANSWER, "<no answer>"),
        (f"Ann{SPAN_SEPARATOR}Bo", "ann, bo"),
        ("ÉCOLE", "École"),
        ("John's", "john's"),
        ("John's dog isn't", "johns dog isnt"),
        ("“a” ‘b’", "“a” ‘b’"),
    ],
)
def test_target(answer, expected):
    assert target_text(answer) == expected


@given(st.text("aZÉ'\" \n\\"))
def test_normalise_is_the_authors_lower_casing_and_greedy_pattern(text):
    lowered = text.translate(str.maketrans(string.ascii_uppercase, string.ascii_lowercase))
    assert normalise(text).split() == re.sub("'(.*)'", r"\1", " ".join(lowered.split())).split()


def test_labels_go_on_past_z_and_never_repeat():
    labels = [option_label(index) for index in range(1000)]
    assert [labels[i] for i in (0, 25, 26, 27, 701, 702)] == ["a", "z", "aa", "ab", "zz", "aaa"]
    assert len(set(labels)) == len(labels)
