"""Damage for files that parse: one value replaced, or a few bytes."""

import contextlib
import copy

from hypothesis import strategies as st

from unifiedqa_v2.errors import UserError

_GONE = object()
_VALUES = [_GONE, None, True, 0, -1, 3, 10**12, 0.5, float("nan"), "", "8", "../x", [], [1], {}]


@contextlib.contextmanager
def refused_clearly(path):
    """Passes over an error that is one line and names the path."""
    try:
        yield
    except UserError as error:
        assert str(error).isprintable() and str(path) in str(error)


@contextlib.contextmanager
def holding(path, content):
    """A file of a folder with other content for a while, which may be refused."""
    before = path.read_bytes()
    path.write_bytes(content)
    try:
        with refused_clearly(path.parent):
            yield
    finally:
        path.write_bytes(before)


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


@st.composite
def changed_value(draw, document):
    """The document with one value, at any depth, replaced or removed."""
    holder = [copy.deepcopy(document)]
    places = list(_places(holder))
    node, key = places[draw(st.integers(0, len(places) - 1))]
    if (value := draw(st.sampled_from(_VALUES))) is _GONE:
        del node[key]
    else:
        node[key] = value
    return holder[0] if holder else None


@st.composite
def changed_bytes(draw, content):
    """The content with a few bytes replaced or removed, or cut off."""
    place = draw(st.integers(0, len(content) - 1))
    new = draw(st.binary(max_size=3) | st.sampled_from([b"\n", b'"', b",", b"\t", b" ", b"["]))
    return content[:place] + new + content[place + draw(st.sampled_from([0, 1, 2, len(content)])) :]
