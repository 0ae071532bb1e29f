"""UnifiedQA-v2 on JAX."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unifiedqa_v2.inference.answers import Answer
    from unifiedqa_v2.inference.unifiedqa import UnifiedQA

__all__ = ["Answer", "UnifiedQA"]

# Otherwise epath imports TensorFlow, which takes seconds, to open a gs:// path.
os.environ.setdefault("EPATH_USE_TF", "0")
# Otherwise gcsfs keeps listings for ever, and misses what TensorStore and other hosts write.
os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')


def __getattr__(name: str) -> Any:
    """Imports JAX only for those who need the model."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from unifiedqa_v2.inference import unifiedqa

    return getattr(unifiedqa, name)
