import pytest
from hypothesis import given
from hypothesis import strategies as st

from unifiedqa_v2.qa.encoding import option_label, target_text
from unifiedqa_v2.qa.matching import is_abstention, select_option

METALS = ["iron", "wood", "glass", "tin foil"]


@pytest.mark.parametrize(
    "text",
    ["<No Answer>", " ⁇ no answer>", "⁇no answer>", "no answer>", "No answer", "unanswerable"],
)
def test_abstentions(text):
    assert is_abstention(text)


@pytest.mark.parametrize("text", ["she gave no answer", "no answer was given", "no", "⁇", ""])
def test_other_text_is_no_abstention(text):
    assert not is_abstention(text)


@pytest.mark.parametrize(
    ("generated", "options", "expected"),
    [
        ("(d)", METALS, 3),
        ("D", METALS, 3),
        ("[b].", METALS, 1),
        ("(b) wood", METALS, 1),
        ("(a)", ["b", "a"], 0),
        ("a", ["b", "a"], 1),
        ("Aa", ["AA", "Aa", "aa"], 1),
        ("wood", ["iron", "wood", "wood"], 1),
        ("johns dog isnt here", ["John's cat isn't here", "John's dog isn't here"], 1),
        ("x  ⁇  5", ["x > 5", "x < 5", "x = 5"], 1),
        ("dvo ⁇ ák", ["Dvorak", "Dvořák"], 1),
        ("5 km2", ["5 km", "5 km²"], 1),
        ("melted", ["froze.", "melted."], 1),
        ("the moon", ["the sun", "moon"], 1),
        ("1,000", ["100", "1000"], 1),
        ("-5.", ["5", "-5"], 1),
        ("1.5.", ["15", "1.5"], 1),
        ("man bites dog.", ["dog bites man", "man bites dog"], 1),
        ("foil", METALS, 3),
        ("she went home to rest again", ["she ran", "she went home to rest early"], 1),
    ],
)
def test_selects(generated, options, expected):
    assert select_option(generated, options) == expected


@pytest.mark.parametrize(
    ("generated", "options"),
    [
        ("copper", METALS),
        ("", METALS),
        ("(e)", METALS),
        ("(a) wood", METALS),
        ("iron", []),
        ("the volcano", ["the sun", "moon"]),
        ("copper wire", ["iron wire", "wood"]),
        ("none of the above", ["all of the above", "wood"]),
        ("bites dog man", ["man bites dog", "dog bites man"]),
        ("⁇", ["大阪", "東京"]),
        ("POLISH", ["Polish", "polish"]),
    ],
)
def test_selects_nothing_without_one_clear_match(generated, options):
    assert select_option(generated, options) is None


def test_a_bare_letter_that_is_a_word_of_an_option_is_no_label():
    assert select_option("c", ["vitamin C", "zinc", "iron"]) == 0


def test_labels_go_past_z():
    options = [f"option {number}" for number in range(60)]
    assert [select_option(f"({option_label(i)})", options) for i in range(60)] == [*range(60)]


@given(st.lists(st.from_regex(r"[A-Z][a-z']{1,6}( [a-z0-9]{1,4})?", fullmatch=True), min_size=2))
def test_an_options_training_target_selects_it(options):
    options = list({option.replace("'", ""): option for option in options}.values())
    for index, option in enumerate(options):
        assert select_option(target_text(option), options) == index
