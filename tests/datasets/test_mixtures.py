import pytest
from hypothesis import given
from hypothesis import strategies as st

from unifiedqa_v2.datasets import cards
from unifiedqa_v2.datasets.mixtures import is_known, members, rates
from unifiedqa_v2.errors import UserError

V1 = {"narrativeqa", "ai2_science_middle", "ai2_science_elementary", "arc_hard", "arc_easy"}
V1 |= {"mctest", "squad1_1", "squad2", "boolq", "race", "openbookqa"}
V2 = V1 | {"quoref", "newsqa", "ropes", "multirc", "drop", "qasc", "boolq_np", "commonsenseqa"}
V2 |= {f"{name}_with_ir" for name in ("qasc", "openbookqa", "arc_easy", "arc_hard")}
V2 |= {"natural_questions_with_dpr_para", "winogrande", "social_iqa", "physical_iqa"}


@pytest.mark.parametrize(("name", "tasks"), [("unifiedqa_v1", V1), ("unifiedqa_v2", V2)])
def test_the_training_mixtures_are_the_authors(name, tasks):
    assert sorted(members(name)) == sorted(tasks)
    assert all("train" in cards.card(task).splits for task in tasks)


def test_out_of_domain_is_18_datasets_that_are_not_trained_on():
    unseen = {cards.card(task).folder for task in members("unifiedqa_out_of_domain")}
    assert len(unseen) == 18
    assert not unseen & {cards.card(task).folder for task in V2}


def test_a_task_is_its_own_member():
    assert members("boolq") == ["boolq"]
    assert [is_known(name) for name in ("boolq", "unifiedqa_v1", "x.csv")] == [True, True, False]


def test_leaving_out_tasks_patterns_and_mixtures():
    assert set(members("unifiedqa_v2", ["arc_easy"])) == V2 - {"arc_easy"}
    assert len(members("unifiedqa_v2", ["arc_*", "boolq"])) == 22
    assert set(members("unifiedqa_v2", ["unifiedqa_v1"])) == V2 - V1


@pytest.mark.parametrize(
    ("name", "without", "message"),
    [
        ("unifedqa_v2", [], "did you mean unifiedqa_v2"),
        ("onestopqa", [], "did you mean onestopqa_advanced, onestopqa_elementary"),
        ("unifiedqa_v1", ["drop"], "no task of unifiedqa_v1 named 'drop'"),
        ("unifiedqa_v1", ["*"], "every task of unifiedqa_v1 is left out"),
    ],
)
def test_mistakes(name, without, message):
    with pytest.raises(UserError, match=message):
        members(name, without)


def test_a_users_own_mixture(own_cards):
    own_cards({"mixtures.toml": 'mine = ["drop", "unifiedqa_v1", "boolq"]'})
    assert members("mine") == ["drop", *members("unifiedqa_v1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [('mine = ["dorp"]', "'dorp'"), ('drop = ["boolq"]', "is taken"), ("mine = []", "a list")],
)
def test_a_bad_mixture_is_named(own_cards, text, message):
    own_cards({"mixtures.toml": text})
    with pytest.raises(UserError, match=f"mixtures.toml: .*{message}"):
        members("boolq")


@pytest.mark.parametrize(("temperature", "share"), [(None, 1 / 2), (1, 1 / 10), (2, 1 / 4)])
def test_rates(temperature, share):
    expected = {"small": share, "large": 1 - share}
    assert rates({"small": 100, "large": 900}, temperature) == pytest.approx(expected)


@given(st.lists(st.integers(1, 10**9), min_size=1), st.floats(1e-3, 1e3))
def test_rates_sum_to_one_and_follow_size(sizes, temperature):
    shares = list(rates(dict(enumerate(sorted(sizes))), temperature).values())
    assert sum(shares) == pytest.approx(1)
    assert shares == sorted(shares)


@pytest.mark.parametrize("temperature", [0, -1, float("nan")])
def test_temperature_must_be_positive(temperature):
    with pytest.raises(UserError, match="above 0"):
        rates({"a": 1}, temperature)
