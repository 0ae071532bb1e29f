"""The README.md of an export: how to prompt the model, what it was trained on, and its scores."""

import os

from unifiedqa_v2.evaluation.tables import Line, Table, markdown
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.weights import count_parameters
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.templates import template_named
from unifiedqa_v2.storage.run_folder import EVALUATIONS_FILE, RunFolder

_EXAMPLES = [
    Example(
        id="",
        format=Format.EXTRACTIVE,
        question="Who mended the kite?",
        context="Bruno mended the kite.",
        answers=("Bruno",),
    ),
    Example(
        id="",
        format=Format.MULTIPLE_CHOICE,
        question="Which is a metal?",
        options=("wood", "iron"),
        answers=("iron",),
    ),
]


def model_card(model: StoredModel, run: RunFolder | None, format: str = "hf") -> str:
    """It may be published, so it holds no row of the data, and no folder's name."""
    template = template_named(model.template)
    prompts = "\n".join(
        f"{template.input_text(x)}\n-> {template.target_text(x, x.answers[0])}" for x in _EXAMPLES
    )
    unknown = "It was not trained in a run of `uqa train`, so its data and scores are unknown."
    return f"""---
library_name: {"peft" if format == "peft" else "transformers"}
tags: [t5, question-answering, unifiedqa]
---

# A T5 model for question answering

It has {count_parameters(model.config):,} parameters, reads up to {model.lengths.inputs} tokens and
writes up to {model.lengths.targets}. `uqa answer --model FOLDER` writes its inputs for you.

## Template

Its template is `{template.name}`, and `uqa show FILE --template {template.name}` prints any file's
questions in it. Where there is no answer, its target is `{template.abstention}`.

```text
{prompts}
```

## Training

{markdown(_training_tables(run, model.step or 0), []) if run else unknown}
"""


def _training_tables(run: RunFolder, step: int) -> list[Table]:
    data = run.manifest()["data"].items()
    shares = [
        Line([os.path.basename(name), f"{100 * x['rate']:.1f}%"], "mixed") for name, x in data
    ]
    tables = [Table(f"Data, for {step:,} steps", ["Task or file", "Share"], shares)]
    if scored := [line for line in run.records(EVALUATIONS_FILE) if line["step"] <= step]:
        scores = scored[-1]["scores"].items()
        lines = [Line([os.path.basename(name), f"{value:.1f}"], "mixed") for name, value in scores]
        title = f"Scores on held-out questions, at step {scored[-1]['step']:,}"
        tables.append(Table(title, ["Task or file", "Score"], lines))
    return tables
