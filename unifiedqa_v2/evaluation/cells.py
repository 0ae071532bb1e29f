"""Scores and intervals as the text of a table's cells."""

from unifiedqa_v2.evaluation.bootstrap import Estimate


def digits(*scores: float) -> str:
    """Another project's metric may run from 0 to 1."""
    return ".3f" if 0 < max(map(abs, scores)) <= 1 else ".1f"


def value(estimate: Estimate | None, digits: str = ".1f") -> str:
    return format(estimate.value, digits) if estimate else ""


def interval(estimate: Estimate | None, digits: str = ".1f") -> str:
    if not estimate or estimate.low is None:
        return ""
    return f"[{estimate.low:{digits}}, {estimate.high:{digits}}]"
