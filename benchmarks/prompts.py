"""Sets `uqa answer` beside plain prompts, compares rules for options, and judges `score`.

    python -m benchmarks.prompts SQUAD2.json --model google/flan-t5-small [--only options]

Besides the file, it reads the prepared validation splits of the tasks below. The plain prompts go
through our engine, whose greedy text equals that of transformers.
"""

import argparse
import dataclasses
import random
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from unifiedqa_v2 import UnifiedQA, set_up
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.qa.encoding import option_label
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format
from unifiedqa_v2.qa.formats import guess_format
from unifiedqa_v2.qa.matching import select_option
from unifiedqa_v2.qa.metrics import METRICS, default_metric
from unifiedqa_v2.qa.templates import UNIFIEDQA

CHOICE_TASKS = ["race", "mctest", "arc_easy", "openbookqa", "commonsenseqa", "social_iqa"]
# So that no prompt is cut.
_LONGEST_CONTEXT = 1500
_BURIED_AMONG = 15
_ASKED = "{context}\n\nQuestion: {question}\n"
_SPANS = [_ASKED + "Answer:", "Read this and answer the question.\n\n{context}\n\n{question}"]
_OFFER = '{context}\n\n{question} (If the question is unanswerable, say "unanswerable")'
_YES_NO = [_ASKED + "Answer:", _ASKED + "OPTIONS:\n- no\n- yes"]
_LISTED, _LETTERED = _ASKED + "OPTIONS:\n{listed}", _ASKED + "Options:\n{lettered}\nAnswer:"


class _Input(NamedTuple):
    tokens: list[int]
    candidates: list[list[int]]


def sample(name: str, count: int, answerable: bool = True) -> list[Example]:
    """As a user's rows, with no declared format."""
    [source] = Selection(names=[name]).sources("validation")
    short = (x for x in source.examples() if len(x.context) < _LONGEST_CONTEXT)
    kept = [x for x in short if (NO_ANSWER not in x.answers) == answerable]
    return [*map(_as_users, random.Random(0).sample(kept, min(count, len(kept))))]


def _as_users(example: Example) -> Example:
    format = guess_format(example.question, example.options, example.context)
    return dataclasses.replace(example, title="", format=format, format_is_guessed=True)


def fill(prompt: str | None, example: Example) -> str:
    """None is UnifiedQA's layout."""
    if prompt is None:
        return UNIFIEDQA.input_text(example)
    lettered = (f"{option_label(n).upper()}. {x}" for n, x in enumerate(example.options))
    lists = {
        "listed": "\n".join(f"- {x}" for x in example.options),
        "lettered": "\n".join(lettered),
    }
    return prompt.format(context=example.context, question=example.question, **lists)


def run(qa: UnifiedQA, texts: list[str], candidates: Sequence[Sequence[str]] = ()) -> list:
    """Each one's text, and its candidates' log-likelihoods and lengths."""
    encoded = map(qa.vocabulary.encode, candidates) if candidates else [[]] * len(texts)
    inputs = map(_Input, qa.vocabulary.encode(texts), encoded, strict=True)
    outputs = qa.engine.run(inputs, candidates=lambda items, _: [x.candidates for x in items])
    return [(qa.vocabulary.decode(x.generations[0].tokens), *x[2:4]) for x in outputs]


def scores(examples: list[Example], texts: Iterable[str | None]) -> list[float]:
    return [
        METRICS[default_metric(x.options)](text or NO_ANSWER, x.answers, x.options)
        for x, text in zip(examples, texts, strict=True)
    ]


def show(name: str, examples: list[Example], texts: Iterable[str | None]) -> None:
    print(f"  {100 * statistics.fmean(scores(examples, texts)):5.1f}  {name}", flush=True)


def compare_prompts(qa: UnifiedQA, examples: list[Example], prompts: list[str]) -> None:
    show("uqa answer", examples, (answer.answer for answer in qa.answer_batch(examples)))
    for prompt in [*prompts, None]:
        texts = (text for text, *_ in run(qa, [fill(prompt, x) for x in examples]))
        show(repr(prompt or "UnifiedQA's layout"), examples, texts)


def compare_rules(qa: UnifiedQA, examples: list[Example]) -> None:
    show("uqa answer", examples, (answer.answer for answer in qa.answer_batch(examples)))
    for prompt in [_LISTED, _LETTERED] if qa.template.keeps_case else [None]:
        print(f"  {prompt or qa.template.name!r}")
        candidates = []
        for x in examples:
            labels = map(option_label, range(len(x.options)))
            texts = x.options if prompt else [UNIFIEDQA.target_text(x, y) for y in x.options]
            candidates.append([*texts, *(y.upper() if prompt else f"({y})" for y in labels)])
        picks: dict[str, list[str | None]] = {}
        outputs = run(qa, [fill(prompt, x) for x in examples], candidates)
        for x, (text, sums, lengths) in zip(examples, outputs, strict=True):
            count = len(x.options)
            chosen = {
                "generated text": select_option(text, x.options),
                "summed likelihood": sums[:count].argmax(),
                "likelihood per token": (sums / lengths)[:count].argmax(),
                "likelihood of labels": sums[count:].argmax(),
            }
            for rule, index in chosen.items():
                picks.setdefault(rule, []).append(None if index is None else x.options[index])
        for rule, texts in picks.items():
            show(rule, examples, texts)


def bury(qa: UnifiedQA, name: str, count: int) -> None:
    """Puts each context among others of its task, to make a long one."""
    examples, rng = sample(name, count), random.Random(0)
    contexts = sorted({example.context for example in examples})
    mixed = ({x.context, *rng.sample(contexts, _BURIED_AMONG)} for x in examples)
    texts = ("\n\n".join(rng.sample(sorted(some), len(some))) for some in mixed)
    buried = [dataclasses.replace(x, context=y) for x, y in zip(examples, texts, strict=True)]
    for label, asked in [("its own passage", examples), ("among others", buried)]:
        show(f"{name}, {label}", examples, (answer.answer for answer in qa.answer_batch(asked)))


def judge_score(qa: UnifiedQA, answerable: list[Example], others: list[Example]) -> None:
    answers = qa.answer_batch(examples := answerable + others)
    texts = [answer.answer for answer in answers]
    show("answerable", answerable, texts[: len(answerable)])
    show("unanswerable", others, texts[len(answerable) :])
    right, given = np.array(scores(examples, texts)) >= 0.5, np.array([x.score for x in answers])
    wins = stats.mannwhitneyu(given[right], given[~right]).statistic
    print(f"  {wins / right.sum() / (~right).sum():5.3f}  AUC, where an F1 of 0.5 is right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("squad")
    parser.add_argument("--model", required=True)
    parser.add_argument("--questions", type=int, default=200, help="of each kind")
    parser.add_argument("--only", action="append", help="a format, options, buried or score")
    arguments = parser.parse_args()
    set_up()
    qa, count, squad = UnifiedQA.load(arguments.model), arguments.questions, arguments.squad
    parts = {
        Format.EXTRACTIVE: lambda: compare_prompts(qa, sample(squad, count), [*_SPANS, _OFFER]),
        Format.ABSTRACTIVE: lambda: compare_prompts(qa, sample("tweetqa", count), _SPANS),
        Format.YES_NO: lambda: compare_prompts(qa, sample("boolq", count), _YES_NO),
        "options": lambda: compare_rules(
            qa, [x for t in CHOICE_TASKS for x in sample(t, count // 3)]
        ),
        "buried": lambda: [bury(qa, name, count // 2) for name in ("boolq", "mctest")],
        "score": lambda: judge_score(qa, sample(squad, count), sample(squad, count, False)),
    }
    for name, part in parts.items():
        if not arguments.only or name in arguments.only:
            print(name)
            part()


if __name__ == "__main__":
    main()
