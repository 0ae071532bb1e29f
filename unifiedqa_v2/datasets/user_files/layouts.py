"""The layouts that need no flag: which names may hold each field, and on what condition."""

from collections.abc import Callable
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files import evidence
from unifiedqa_v2.datasets.user_files.evidence import Cells

FIELDS = (
    *("question", "context", "title", "options", "distractors", "answer", "answers", "label"),
    *("is_impossible", "format", "id", "chat"),
)


class Layout(NamedTuple):
    # For each field, the names that may hold it, best first. Case and punctuation do not count.
    # After a stem, # stands for two or more columns with numbers, @ with letters, and * with
    # either. `a+b` needs both columns.
    names: dict[str, str]
    # What the file's first rows must show.
    fits: Callable[[Cells], bool] | None = None


_QUESTION = "question.stem question.text question questions question_text q_text query"
_TO_COMPLETE = "sentence ctx startphrase text"
_OPTIONS = "question.choices question.options options choices"
_OPTION_COLUMNS = (
    "option* choice* answer@ @ op@ opt* ans@ ending# sol# alternative* options* choices*"
)
_MORE_OPTIONS = "choice option endings alternatives candidates answer_options answer_choices opts"
# Options in a quiz, and gold answers elsewhere.
_OPTIONS_OR_ANSWERS = "answers possible_answers all_answers answer# ans#"
_LABEL = (
    "answer_key answer_idx answer_index answer_label answer_letter answer_option correct_option"
    " correct_choice correct_index correct_idx correct_answer_index correct_option_index"
    " correct_letter right_option gold_label gold_index cop"
)
_RIGHT_ANSWER = "correct_answer right_answer correct_ans correct right"
_GOLD = (
    "gold_answer golden_answer best_answer ground_truth ground_truth_answer reference_answer"
    " expected_answer expected_output ideal_answer true_answer"
)
_DISTRACTORS = (
    "distractors distractor* incorrect_answers incorrect_answer* wrong_answers wrong_answer*"
    " incorrect* wrong* incorrect_options wrong_options distractor incorrect_answer wrong_answer"
    " best_incorrect_answer incorrect wrong"
)

# In order. A layout serves if each of its fields is found, by it or by one above it, and it fits.
LAYOUTS = (
    Layout({"id": "id qid question_id query_id"}),
    Layout({"title": "title"}),
    Layout({"format": "format"}),
    Layout({"is_impossible": "is_impossible"}),
    # The question.
    Layout({"question": _QUESTION}),
    Layout({"chat": "messages conversations conversation input prompt"}, evidence.is_lone_chat),
    Layout({"question": "instruction prompt problem user_input input inputs stem goal clue q"}),
    # The options.
    Layout({"options": _OPTIONS}),
    Layout({"option_columns": _OPTION_COLUMNS}),
    Layout({"option_columns": "#"}, evidence.fill_option_columns),
    Layout({"options": _MORE_OPTIONS}, evidence.lists_options),
    Layout({"options": "answers target_scores mc1_targets"}, evidence.marks_options),
    Layout({"options": _OPTIONS_OR_ANSWERS, "label": f"{_LABEL} label"}, evidence.names_an_option),
    Layout({"options": _OPTIONS_OR_ANSWERS, "answer": _RIGHT_ANSWER}, evidence.names_an_option),
    Layout({"options": _OPTIONS_OR_ANSWERS, "answer": "answer"}, evidence.labels_an_option),
    # The answer.
    Layout({"label": _LABEL}, evidence.has_options),
    Layout({"answers": "answers answer.aliases"}),
    Layout({"answer": "answer"}),
    Layout({"answers": "correct_answers gold_answers golden_answers ground_truths answer_list"}),
    Layout({"label": "label"}, evidence.only_the_label_answers),
    Layout(
        {"answer": f"correct_answer answer_key correct gold target {_GOLD}"},
        evidence.is_only_answer,
    ),
    Layout(
        {"answer": f"{_RIGHT_ANSWER} answer_text ans ideal response completion output a"},
        evidence.is_only_answer,
    ),
    Layout(
        {"answer": "label final_answer final_decision solution targets outputs"},
        evidence.is_only_answer,
    ),
    # Without passages beside it, a reference is a citation.
    Layout(
        {"context": "reference_contexts retrieved_contexts", "answer": "reference"},
        evidence.is_only_answer,
    ),
    Layout({"distractors": _DISTRACTORS}, evidence.has_only_an_answer),
    # A question to complete, known by its options.
    Layout({"question": _TO_COMPLETE}, evidence.has_any_options),
    # The passage.
    Layout({"context": "context passage paragraph article story"}),
    Layout({"context": "input text support"}, evidence.is_not_the_prompt),
    Layout(
        {
            "context": "contexts passages paragraphs ctxs reference_contexts background+situation"
            " premise evidence body para document documents passage_text context_text background"
        },
        evidence.is_prose,
    ),
)

# A column of one of these names is the question, whatever stands beside it.
SURE_QUESTIONS = _QUESTION.split()
# One of these is the question only beside options.
WEAK_QUESTIONS = _TO_COMPLETE.split()
# Beside `answer`, one of these suggests that `answer` is what some model said.
GOLD_NAMES = [*_GOLD.split(), "ground_truths", "correct_answer"]
