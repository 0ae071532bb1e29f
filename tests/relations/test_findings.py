import json

import pytest
from etils import epath

from unifiedqa_v2.evaluation.bootstrap import Estimate
from unifiedqa_v2.qa.example import NO_ANSWER
from unifiedqa_v2.qa.metrics import levy
from unifiedqa_v2.relations import report
from unifiedqa_v2.relations.grid.claims import CLAIMS, Claim, Scores, verdict


def task(rows, positives, answered):
    return levy.Counts(rows, positives, answered).to_json() | {"relations": {}}


@pytest.mark.parametrize(
    ("tasks", "mark"),
    [
        ([task(200, 100, 2), task(100, 0, 0)], "never answers"),
        ([task(200, 100, 198)], "always answers"),
        ([task(100, 0, 0)], "never answers"),
        ([task(200, 100, 90), task(100, 0, 0)], ""),
        ([task(100, 100, 100)], ""),
    ],
)
def test_a_model_that_never_or_always_answers_is_marked(tasks, mark, tmp_path, capsys):
    results = {"model": "m", "tasks": {f"t{n}": own for n, own in enumerate(tasks)}}
    report.write_evaluation(results, epath.Path(tmp_path))
    report.show_evaluation(results, epath.Path(tmp_path))
    for shown in ((tmp_path / "relations.html").read_text(), capsys.readouterr().out):
        assert (f"(the model {mark})" in shown) if mark else ("(the model" not in shown)


def run_that_finds(count, out):
    """Of 50 values, beside 50 negatives on which it abstains."""
    rows = [
        {
            "prediction": "owl" if n < count else None,
            "answers": ["owl" if n < 50 else NO_ANSWER],
            "context": str(n),
        }
        for n in range(100)
    ]
    (folder := out / str(count) / "predictions").mkdir(parents=True)
    (folder / "t.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    tasks = {"t": task(100, 50, count)}
    return {"model": "m", "data": str(count), "evaluation": str(count), "tasks": tasks}


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (40, 20, "yes"),
        (20, 40, "no"),
        (21, 20, "cannot tell"),
        (40, 0, "cannot tell: a model never answers"),
    ],
)
def test_a_finding_appears_only_if_its_whole_interval_says_so(own, other, expected, tmp_path):
    out = epath.Path(tmp_path)
    scores = Scores([run_that_finds(own, out), run_that_finds(other, out)], out)
    claim = Claim("", "t", "recall", ("m", str(own)), ("m", str(other)), least=0)
    gain, said = scores.judge(claim)
    assert said == expected
    assert gain.low <= gain.value == 2 * (own - other) <= gain.high


def test_a_small_gain_does_not_mend_the_challenge_set():
    [mends] = (claim for claim in CLAIMS if "mends" in claim.text)
    assert verdict(Estimate(13, 11, 15), mends) == "no"
    assert verdict(Estimate(72, 70, 74), mends) == "yes"
