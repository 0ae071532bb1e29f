"""What becomes of examples on their way to a step: rates, the order of options, and cutting."""

import collections
import dataclasses
import itertools
import uuid

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests import support
from unifiedqa_v2.datasets.mixtures import Mixing
from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Execution, Lengths
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.sharding import Layout, MeshShape
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.templates import CASED, FLAN, UNIFIEDQA
from unifiedqa_v2.training.feed import feed
from unifiedqa_v2.training.stream import Position, RowStream
from unifiedqa_v2.training.token_cache import open_cache
from unifiedqa_v2.training.tokenising import Tokeniser

SIZES = {"arc_easy": 100, "arc_hard": 300, "squad": 10_000}
TEXT = "Owls hunt at night. " * 20 + "The mill was built in 1840 by Ana Ray. " + "It rains. " * 20


@pytest.mark.parametrize(
    ("mixing", "weights"),
    [
        (Mixing(cap=600), [1, 3, 6]),
        (Mixing(temperature=0.5, cap=300), [1, 9, 9]),
        (Mixing(task_rates={"arc_*": 2, "arc_hard": 0}), [2, 0, 1]),
        (Mixing(cap=600, task_rates={"squad": 0.5}), [1, 3, 3]),
    ],
)
def test_rates(mixing, weights):
    assert [*mixing.rates(SIZES).values()] == pytest.approx(np.divide(weights, sum(weights)))


@pytest.mark.parametrize(("rates", "message"), [({"sqad": 2}, "squad"), ({"*": 0}, "leave a task")])
def test_rates_for_no_task_are_refused(rates, message):
    with pytest.raises(UserError, match=message):
        Mixing(task_rates=rates).rates(SIZES)


def question(options=(), answer="1840", context="", **fields):
    format = Format.MULTIPLE_CHOICE if options else Format.EXTRACTIVE
    fields |= {"options": tuple(options), "context": context, "answers": (answer,)}
    return Example(id="", format=format, question="When was the mill built?", **fields)


def tokeniser(examples, template=UNIFIEDQA, length=512, **settings):
    name = uuid.uuid4().hex
    source = Source(name="q", examples=lambda: iter(examples), fingerprint=lambda: name)
    return Tokeniser(source, hub.standard_vocabulary(), template, Lengths(length, 20), **settings)


def draws(example, count, seed=0, start=None, **settings):
    """Each step has one row, and each row one example."""
    made = tokeniser([example], **settings)
    cache = made.cache()
    options = [made.shuffled_options(cache)]
    stream = RowStream([cache], [1], rows=1, length=512, seed=seed, options=options)
    steps = itertools.islice(stream.steps(start or Position()), count)
    return [(tuple(x.inputs), tuple(x.targets)) for [[x]], _ in steps]


@hypothesis.settings(max_examples=15)
@hypothesis.given(
    st.lists(st.text("ab.(Z é", min_size=1, max_size=6), min_size=2, max_size=3).map(
        lambda texts: [f"{n} {text}".strip() for n, text in enumerate(texts)]
    ),
    st.sampled_from([UNIFIEDQA, CASED, FLAN]),
    st.sampled_from(["", TEXT]),
)
def test_every_order_comes_as_if_the_file_had_it(options, template, context):
    hypothesis.assume(not any("(a)" in x or "(b)" in x for x in options))
    example = question(options, options[0], context)
    orders = [dataclasses.replace(example, options=x) for x in itertools.permutations(options)]
    cache = tokeniser(orders, template, length=64).cache()
    expected = {tuple(map(tuple, cache[index])) for index in range(len(orders))}
    assert {*draws(example, 50, template=template, length=64)} == expected


def test_the_order_follows_from_the_seed_and_the_step():
    line = r"which? \n (A) oak (B) it's elm (C) ash (D) fir \n (a) trees"
    example = question(["oak", "it's elm", "ash", "fir"], "oak", laid_out=line)
    whole = draws(example, 30)
    assert len({*whole}) > 12 and whole != draws(example, 30, seed=1)
    assert draws(example, 10, start=Position(buffer=20)) == whole[20:]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (["oak", "elm", "All of the above"], {}),
        (["oak", "elm", "both A and B"], {}),
        (["yes", "no"], {"template": FLAN}),
        (["oak " * 20, "elm " * 20], {"length": 32}),
    ],
)
def test_options_that_another_order_would_spoil_stay(options, settings):
    assert len({*draws(question(options, options[0]), 20, **settings)}) == 1


@pytest.mark.parametrize("template", [UNIFIEDQA, FLAN])
def test_a_long_input_keeps_its_evidence(template):
    examples = [question(context=TEXT), question(context="It was built in 1840. It rains.")]
    whole, cut = (tokeniser(examples, template, evidence_length=n).cache() for n in (None, 48))
    text = hub.standard_vocabulary().decode(cut[0][0].tolist()).lower()
    assert 32 < len(cut[0][0]) <= 48 and "when was the mill built?" in text
    assert "the mill was built in 1840 by ana ray." in text
    assert cut[1][0].tolist() == whole[1][0].tolist()


def test_each_target_token_is_told_by_its_task():
    def cache(token, size):
        block = [[token] * (3 + n % 9) for n in range(99)], [[token] * size] * 99
        return open_cache("own", [token, size], Lengths(), lambda: [block])

    stream = RowStream([cache(7, 2), cache(8, 5)], [0.5, 0.5], rows=6, length=32, seed=0)
    layout = Layout(mesh=MeshShape(data=2), execution=Execution(), microbatches=2)
    data = next(feed(stream, support.TOY_CONFIG, layout, Position()))
    pairs = zip(data.tasks.flat, data.batch.targets.decoder_target_tokens.flat, strict=True)
    assert collections.Counter(pairs).keys() == {(-1, 0), (0, 7), (1, 8)}
