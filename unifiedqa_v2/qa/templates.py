"""How one model wants an Example written, and how it says that there is no answer."""

import dataclasses
from collections.abc import Callable

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa import encoding, matching
from unifiedqa_v2.qa.example import Example


@dataclasses.dataclass(frozen=True, kw_only=True)
class Template:
    """It belongs to the model. Runs and exports store its name."""

    name: str
    input_text: Callable[[Example], str]
    # What the model should generate for one gold answer, or for one option.
    target_text: Callable[[str], str]
    is_abstention: Callable[[str], bool]


UNIFIEDQA = Template(
    name="unifiedqa",
    input_text=encoding.input_text,
    target_text=encoding.target_text,
    is_abstention=matching.is_abstention,
)
_TEMPLATES = {template.name: template for template in [UNIFIEDQA]}


def template_named(name: str | None) -> Template:
    """A model that names none, such as a released checkpoint, has UnifiedQA's."""
    if name is None:
        return UNIFIEDQA
    if name not in _TEMPLATES:
        known = ", ".join(_TEMPLATES)
        raise UserError(f"the model needs the template {name!r}, and this release has {known}")
    return _TEMPLATES[name]
