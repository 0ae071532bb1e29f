"""How one model wants an Example written, and how it says that there is no answer."""

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa import encoding
from unifiedqa_v2.qa.example import NO_ANSWER, SPAN_SEPARATOR, Example, Format

# Flan has seldom seen later letters, so more options than this are listed without any.
_MOST_LETTERS = 8


class Template:
    """It belongs to the model, and runs and exports store its name. This one is UnifiedQA's.

    A row that comes laid out is read and answered in UnifiedQA's way under every template.
    """

    name = "unifiedqa"
    keeps_case = False
    abstention = encoding.target_text(NO_ANSWER)

    def input_text(self, example: Example) -> str:
        return encoding.input_text(example) if example.laid_out else self._input(example)

    def target_text(self, example: Example, answer: str) -> str:
        """What the model should generate for one gold answer, or for one option."""
        if example.laid_out or not self.keeps_case:
            return encoding.target_text(answer)
        if self.answers_by_letter(example) and answer in example.options:
            return _letter(example.options.index(answer))
        return self.abstention if answer == NO_ANSWER else answer.replace(SPAN_SEPARATOR, ", ")

    def as_read(self, passage: str) -> str:
        return _one_line(passage) if self.keeps_case else encoding.normalise(passage)

    def meaning(self, example: Example, generated: str) -> str:
        """The option that a letter stands for, and any other text as it is."""
        if not self.answers_by_letter(example):
            return generated
        by_letter = {_letter(n): option for n, option in enumerate(example.options)}
        return by_letter.get(generated.strip("()."), generated)

    def ending(self, example: Example) -> str:
        """What follows the context, and must stay when a long input is cut."""
        return ""

    def answers_by_letter(self, example: Example) -> bool:
        return False

    def hides_abstention(self, example: Example) -> bool:
        """Whether the model would abstain too seldom, so that its likelihood must be asked for."""
        return False

    def question_prompt(self, passage: str) -> str | None:
        """An input to which the model would write a question, if it knows one."""
        return None

    def _input(self, example: Example) -> str:
        return encoding.input_text(example)


class _Cased(Template):
    """UnifiedQA's layout with the text as it is written, for fine-tuning on users' files."""

    name = "unifiedqa-cased"
    keeps_case = True

    def _input(self, example: Example) -> str:
        return _one_line(encoding.lay_out(example))


class _Flan(Template):
    """The prompts that did best with Flan-T5. docs/quality.md has the others."""

    name = "flan"
    keeps_case = True
    abstention = "unanswerable"

    def ending(self, example: Example) -> str:
        if example.laid_out:
            return ""
        question = f"Question: {example.question}"
        if self.answers_by_letter(example):
            lettered = (f"{_letter(n)}. {option}" for n, option in enumerate(example.options))
            return _one_line(f"{question} Options: {' '.join(lettered)} Answer:")
        if options := example.options or ("no", "yes") * (example.format == Format.YES_NO):
            return _one_line(f"{question} OPTIONS: - {' - '.join(options)}")
        # Most texts lack most relations, so there the offer is worth the answers that it costs.
        if example.relation:
            return _one_line(
                f'{example.question} (If the question is unanswerable, say "unanswerable")'
            )
        return _one_line(f"{question} Answer:")

    def answers_by_letter(self, example: Example) -> bool:
        # It can copy the case of an option, but cannot tell it by a letter.
        folded = {option.casefold() for option in example.options}
        is_plain = len(folded) == len({*example.options}) and folded != {"yes", "no"}
        return is_plain and not example.laid_out and 0 < len(example.options) <= _MOST_LETTERS

    def hides_abstention(self, example: Example) -> bool:
        is_span = example.format == Format.EXTRACTIVE and bool(example.context)
        return is_span and not (example.laid_out or example.relation)

    def question_prompt(self, passage: str) -> str:
        return _one_line(f"{passage} Please write a question based on this passage.")

    def _input(self, example: Example) -> str:
        title = f"({example.title})" if example.title and example.context else ""
        return _one_line(f"{title} {example.context} {self.ending(example)}")


UNIFIEDQA, CASED, FLAN = Template(), _Cased(), _Flan()
_TEMPLATES = {template.name: template for template in (UNIFIEDQA, CASED, FLAN)}


def template_named(name: str | None) -> Template:
    """A model that names none, such as a released checkpoint, has UnifiedQA's."""
    if name is None:
        return UNIFIEDQA
    if name not in _TEMPLATES:
        raise UserError(f"there is no template {name!r}: this release has {', '.join(_TEMPLATES)}")
    return _TEMPLATES[name]


def _letter(index: int) -> str:
    return encoding.option_label(index).upper()


def _one_line(text: str) -> str:
    """As T5 reads it anyway. A vocabulary that has learnt line breaks then sees the same input."""
    return " ".join(text.split())
