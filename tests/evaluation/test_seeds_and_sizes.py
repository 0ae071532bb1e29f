"""`uqa compare` with several evaluations on a side, and with questions that share passages."""

import csv
import io
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from etils import epath

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import results, seeds, summaries
from unifiedqa_v2.evaluation.bootstrap import Estimate, MeanScore
from unifiedqa_v2.evaluation.comparison import compare
from unifiedqa_v2.evaluation.scorers import LevyScorer, QuestionScorer
from unifiedqa_v2.evaluation.sides import PAPER_SIZES
from unifiedqa_v2.model.weights import count_parameters

SMALL, BASE, LARGE, *_ = PAPER_SIZES
STORED_RELATIONS = Path(__file__).parents[1] / "stored/0.2.0/relation_scores"


def store(out, tasks, parameters=SMALL, scorer=None, **data):
    """A finished evaluation, from each task's predictions."""
    folder, scorer = epath.Path(out), scorer or QuestionScorer.of(None)
    (folder / "predictions").mkdir(parents=True)
    unknown = {"step": None, "input_length": 0, "target_length": 0, "dtype": "", "version": ""}
    setup = results.Setup(model=out, model_fingerprint=out, parameters=parameters, **unknown)
    stored = results.Results(setup=setup)
    for name, rows in tasks.items():
        results.predictions_path(folder, name).write_text("\n".join(map(json.dumps, rows)))
        about = {"split": "validation", "domain": "in", "format": "extractive", "metric": "f1"}
        about |= {"examples": len(rows), "available": len(rows), "data_fingerprint": name}
        task = results.TaskData(paper_metric=None, **about | data)
        stored.tasks[name] = results.score_task(folder, name, task, scorer)
    results.write_results(folder, stored)
    return stored


def right(count, contexts=("",) * 100):
    """Predictions of which the first are right."""
    row = {"question": "q", "options": [], "prediction": "a", "answers": ["a"], "cut": False}
    return [
        row | {"id": str(n), "score": float(n < count), "paper_score": None, "context": context}
        for n, context in enumerate(contexts)
    ]


def model(out, one, two, parameters=SMALL):
    store(out, {"one": right(one), "two": right(two)}, parameters)


def numbers(text, *columns):
    rows = csv.DictReader(io.StringIO(text))
    return {(x.get("size"), x["dataset"]): [float(x[name]) for name in columns] for x in rows}


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize(
    ("counts", "spreads"),
    [((2, 2), (3, 3)), ((3, 3), (3, 3)), ((3, 3), (3, 1)), ((2, 3), (1, 1)), ((1, 3), (0, 3))],
)
def test_intervals_cover_the_true_difference_with_few_seeds(counts, spreads):
    rng, trials, covered, covered_by_normal = np.random.default_rng(0), 1500, 0, 0
    for _ in range(trials):
        # The sides are truly equal, and the choice of questions moves the difference by 1.
        first, second = (rng.normal(50, x, n) for n, x in zip(counts, spreads, strict=True))
        value = second.mean() - first.mean() + rng.normal()
        found = seeds.widen(Estimate(value, value - 1.96, value + 1.96), [first, second])
        covered += found.low < 0 < found.high
        # What a bootstrap over the seeds comes to.
        variance = 1 + sum(x.var() / len(x) for x in (first, second))
        covered_by_normal += abs(value) < 1.96 * math.sqrt(variance)
    # A share of 1,500 has a sampling error of 0.6%.
    assert covered_by_normal / trials < 0.93 < covered / trials < 0.995


def test_without_error_from_the_questions_the_interval_is_welchs():
    first, second = [50, 53], [54, 55, 59]
    theirs = scipy.stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    found = seeds.widen(Estimate(4.5, 4.5, 4.5), [first, second])
    assert (found.low, found.high) == pytest.approx(theirs)


def test_a_side_is_the_mean_of_its_seeds_and_a_lucky_seed_does_not_average_out(uqa):
    for out, score in {"v1-s0": 40, "v1-s1": 44, "v2-s0": 50, "v2-s1": 52, "v2-s2": 60}.items():
        model(out, score, score + 10)
    command = ["compare", "v1-s0", "v1-s1", "--with", "v2-s0", "v2-s1", "v2-s2"]
    found = numbers(uqa(*command, "--format", "csv"), "v1", "v2", "v2 - v1", "low", "high")
    assert [row[:3] for row in found.values()] == [[42, 54, 12], [52, 64, 12], [47, 59, 12]]
    welch = scipy.stats.ttest_ind([50, 52, 60], [40, 44], equal_var=False).confidence_interval()
    # The differences of single questions have a deviation of 25 points, and there are 200.
    margin = math.hypot(welch.high - 12, 1.96 * 25 / math.sqrt(200))
    assert found[None, "average"][3:] == pytest.approx([12 - margin, 12 + margin], abs=0.2)
    assert "also cover the spread between seeds" in uqa(*command)
    assert "seed is not covered: v1-s0." in uqa("compare", "v1-s0", *command[3:])


def test_sizes_are_paired_whatever_their_order_and_laid_out_as_in_the_paper(uqa):
    model("v1-a", 10, 20)
    model("v1-b", 50, 60, BASE)
    model("v2-a", 70, 55, BASE)
    model("v2-b", 14, 28)
    model("v2-c", 18, 32)
    command = ["compare", "v1-b", "v1-a", "--with", "v2-a", "v2-b", "v2-c"]
    shown = uqa(*command, "--format", "markdown")
    assert re.sub(r"\[.*\]", "[]", shown).splitlines()[2:10] == [
        "| size | model | one (dev) | two (dev) | average | v2 - v1 | 95% interval | v2 > v1? |",
        "| --- | --- | --: | --: | --: | --: | --: | --: |",
        "| small | v1 | 10.0 | 20.0 | 15.0 |  |  |  |",
        "| small | v2 | 16.0 | 30.0 | 23.0 | +8.0 | [] | 100% |",
        "| base | v1 | 50.0 | 60.0 | 55.0 |  |  |  |",
        "| base | v2 | 70.0 | 55.0 | 62.5 | +7.5 | [] | 50% |",
        "| all | v1 | 30.0 | 40.0 | 35.0 |  |  |  |",
        "| all | v2 | 43.0 | 42.5 | 42.8 | +7.8 | [] | 75% |",
    ]
    found = numbers(uqa(*command, "--format", "csv"), "v2 - v1", "low", "high")
    assert len(found) == 9 and found["base", "two"][0] == -5
    # Only the small v2 has seeds. Its margin of 12.7 * 2 counts half in the mean of two sizes.
    assert found["small", "average"][2] == pytest.approx(8 + 25.4, abs=0.5)
    assert found["all", "average"][2] == pytest.approx(7.75 + 12.7, abs=0.5)


def test_sizes_share_their_questions_so_they_do_not_narrow_the_interval():
    for out, parameters in [("small", SMALL), ("base", BASE)]:
        model(f"v1-{out}", 30, 30, parameters)
        model(f"v2-{out}", 50, 50, parameters)
    [group] = compare(["v1-small", "v1-base"], ["v2-small", "v2-base"]).groups()
    assert group.average.difference == group.sizes["base"].average.difference
    assert width(group.average.difference) > 10


def test_evaluations_that_record_no_size_need_to_be_told(uqa):
    for out, score in {"a1": 10, "a2": 50, "b1": 20, "b2": 70}.items():
        model(out, score, score, parameters=0)
    command = ["compare", "a1", "a2", "--with", "b1", "b2", "--format", "csv"]
    with pytest.raises(UserError, match="a1 does not record its model's size"):
        uqa(*command)
    assert numbers(uqa(*command, "--over", "seeds"), "second - first")[None, "one"] == [15]
    found = numbers(uqa(*command, "--over", "sizes"), "second - first")
    assert [found[size, "one"] for size in ("#1", "#2", "all")] == [[10], [20], [15]]


def test_what_cannot_be_paired_is_refused(uqa):
    for out, size in {"s1": SMALL, "s2": SMALL, "b1": BASE, "b2": BASE, "l": LARGE}.items():
        store(out, {"one": right(1, ["", ""])}, size)
    store("other", {"one": right(1, ["", ""])}, data_fingerprint="other")
    shutil.copytree("s1", "copy")
    Path("link").symlink_to("s1")
    for arguments, message in {
        "s1 s2 b1": "name two evaluations, or several",
        "s1 --with": "name two evaluations",
        "s1 --with s2 --with b1": "name two evaluations",
        "s1 --against s2": "there is no flag --against",
        "s1 s1": "s1 and s1 are the same folder",
        "s1 s2 --with link/": "s1 and link are the same folder",
        "s1 copy --with s2": "s1 and copy are of the same weights",
        "s1 b1 --with s2 l": "has the sizes small, base, and the second small, large",
        "s1 b1 --with s2 b2 --over seeds": "they are not seeds",
        "s1 b1 --with s2 --over sizes": "the sides have 2 and 1",
        "s1 s2 --with b1 b2 --over sizes": "s1 and s2 are of the same size",
        "b1 --with s1 other": "cannot compare one in b1 and other",
    }.items():
        with pytest.raises(UserError, match=message):
            uqa("compare", *arguments.split())


def test_the_papers_sizes_are_those_of_the_gin_files():
    for count, size in PAPER_SIZES.items():
        config = support.training_config(f"models/{size.lower()}.gin", "recipes/unifiedqa_v2.gin")
        assert count_parameters(config.architecture) == count


def test_ten_questions_that_fare_as_their_passage_does_count_as_one():
    contexts, alone = [f"passage {n // 10}" for n in range(200)], MeanScore("one")
    for n in range(20):
        alone.add(float(n < 8))
    store("a", {"one": right(0, contexts)})
    evaluated = store("b", {"one": right(80, contexts)})
    compared = compare(["a"], ["b"])
    assert evaluated.tasks["one"].score == alone.estimate()
    assert compared.groups()[0].average.difference == alone.estimate()
    for notes in (summaries.score_notes(evaluated), summaries.comparison_notes(compared)):
        assert any(note.startswith("Under 30 passages") for note in notes)


def test_relations_stored_without_their_passages_stay_paired_with_those_that_have_them():
    old = shutil.copytree(STORED_RELATIONS, "old")
    rows = support.read_lines(Path(old, "predictions/uwre_entity.jsonl"))
    rows = [row | {"prediction": "wrong"} if n % 3 == 0 else row for n, row in enumerate(rows)]
    fingerprint = results.read_results(epath.Path(old)).tasks["uwre_entity"].data_fingerprint
    data = {"metric": "levy", "scored_as": "answer", "data_fingerprint": fingerprint}
    store("without", {"uwre_entity": rows}, scorer=LevyScorer(), **data)
    rows = [row | {"context": str(n // 2)} for n, row in enumerate(rows)]
    new = store("with", {"uwre_entity": rows}, scorer=LevyScorer(), **data)
    assert compare(["without"], ["with"]).groups()[0].average.difference == Estimate(0, 0, 0)
    # The stored reader is always right, so the difference varies as the other's score does.
    loss = compare([old], ["with"]).groups()[0].average.difference
    assert width(loss) == pytest.approx(width(new.tasks["uwre_entity"].score), rel=0.02)
