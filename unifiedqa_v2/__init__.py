"""UnifiedQA-v2 on JAX. Importing it, or loading a model, changes no setting of the program."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unifiedqa_v2.answering.answers import Answer
    from unifiedqa_v2.answering.unifiedqa import UnifiedQA
    from unifiedqa_v2.runtime.startup import set_up

__all__ = ["Answer", "UnifiedQA", "set_up"]


def __getattr__(name: str) -> Any:
    """Imports JAX only for those who need the model."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "runtime.startup" if name == "set_up" else "answering.unifiedqa"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
