"""What narrower products change: python -m benchmarks.precision MODEL QUESTIONS...

For each file, the share of answers that stay as in float32, and the mean score.
"""

import statistics
import sys

from benchmarks.workload import timed
from unifiedqa_v2 import UnifiedQA, set_up
from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.qa.example import NO_ANSWER
from unifiedqa_v2.qa.metrics import METRICS, default_metric

_SETTINGS = {
    "float32": Overrides(dtype="float32"),
    "mixed": Overrides(dtype="mixed"),
    "int8": Overrides(dtype="float32", quantize="int8"),
}


def main(model: str, *files: str) -> None:
    set_up()
    exact = {}
    for name, overrides in _SETTINGS.items():
        loaded = UnifiedQA.load(model, overrides=overrides)
        for file in files:
            examples = [example for example in read_examples(file) if example.answers]
            seconds, found = timed(lambda x=examples, qa=loaded: qa.answer_batch(x))
            answers = [answer.answer or NO_ANSWER for answer in found]
            same = sum(map(str.__eq__, answers, exact.setdefault(file, answers), strict=True))
            score = statistics.fmean(
                100
                * METRICS[default_metric(example.options)](answer, example.answers, example.options)
                for answer, example in zip(answers, examples, strict=True)
            )
            result = f"{same} of {len(answers)} the same, score {score:.2f}, {seconds:.0f} s"
            print(f"{name}, {file}: {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
