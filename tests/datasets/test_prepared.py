import dataclasses
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example, Format


def numbered(count):
    return [Example(id=str(n), format=Format.YES_NO, question=f"{n}?") for n in range(count)]


@pytest.fixture
def address(data_dir):
    return "boolq", "train", data_dir


TEXTS = st.lists(st.text(), max_size=3).map(tuple)
EXAMPLES = st.builds(
    Example, options=TEXTS, answers=TEXTS, context=st.text(), title=st.text(), spaced=st.booleans()
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(EXAMPLES, min_size=1, max_size=4))
def test_examples_come_back_as_written(address, examples):
    prepared.write(*address, examples)
    restored = list(prepared.examples(*address))
    assert restored == examples
    assert all(type(example.format) is Format for example in restored)


def test_order_and_count_hold_across_blocks(address):
    examples = numbered(2 * prepared.BLOCK_SIZE + 1)
    assert prepared.write(*address, examples) == prepared.count(*address) == len(examples)
    assert list(prepared.examples(*address)) == examples
    assert prepared.block(*address, 2) == examples[-1:]


def test_the_fingerprint_follows_content_and_order_alone(address):
    def fingerprint(examples):
        prepared.write(*address, examples)
        return prepared.fingerprint(*address)

    first, second = numbered(2)
    changes = [{"answers": ("no",)}, {"options": ("no",)}, {"context": "c"}, {"spaced": False}]
    variants = [[first, dataclasses.replace(second, **change)] for change in changes]
    variants += [[first, second], [second, first]]
    assert len({fingerprint(examples) for examples in variants}) == len(variants)
    assert fingerprint([first, second]) == fingerprint(numbered(2))


def test_an_interrupted_write_leaves_the_old_split_and_nothing_else(address):
    def interrupted():
        yield from numbered(prepared.BLOCK_SIZE + 1)
        raise KeyboardInterrupt

    prepared.write(*address, numbered(3))
    with pytest.raises(KeyboardInterrupt):
        prepared.write(*address, interrupted())
    assert list(prepared.examples(*address)) == numbered(3)
    assert list(prepared.path(*address).parent.iterdir()) == [prepared.path(*address)]


@pytest.mark.parametrize("function", [prepared.count, prepared.fingerprint, prepared.examples])
def test_unprepared_data_names_the_command(address, function):
    assert not prepared.is_prepared(*address)
    with pytest.raises(UserError, match=f"run `uqa prepare boolq --data-dir {address[2]}`"):
        function(*address)


def test_a_split_that_the_task_lacks(data_dir):
    with pytest.raises(UserError, match="prost has no train split, only test"):
        prepared.count("prost", "train", data_dir)


def test_another_format_version_counts_as_unprepared(address, monkeypatch):
    prepared.write(*address, numbered(1))
    assert prepared.is_prepared(*address)
    monkeypatch.setattr(prepared, "FORMAT_VERSION", 2)
    assert not prepared.is_prepared(*address)
    with pytest.raises(UserError, match="not in format version 2; run `uqa prepare boolq"):
        prepared.examples(*address)


@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b[:100] + b"junk" + b[104:]])
def test_a_damaged_file_is_refused(address, damage):
    prepared.write(*address, numbered(500))
    prepared.path(*address).write_bytes(damage(prepared.path(*address).read_bytes()))
    with pytest.raises(UserError, match=r"cannot be read .*; run `uqa prepare boolq"):
        list(prepared.examples(*address))


def test_memory_is_flat_in_the_number_of_examples(tmp_path):
    program = """
import json, os, resource, sys
from etils import epath
from unifiedqa_v2.datasets import cards, preparation, prepared
folder = epath.Path(sys.argv[1])
for count in (5_000, 50_000):
    with open(folder / "dev.json", "w") as file:
        for n in range(count):
            row = {"qid": n, "Question": "Who?", "Tweet": os.urandom(1000).hex()}
            file.write(("," if n else "[") + json.dumps(row))
        file.write("]")
    preparation.prepare(cards.card("tweetqa"), folder, folder)
    assert sum(1 for _ in prepared.examples("tweetqa", "validation", folder)) == count
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # A child's peak starts at its parent's, so the program is run from a shell.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", program, tmp_path]
    small, large = map(int, subprocess.check_output(command).split())
    # Holding the larger file's 100 MB of text would nearly double the peak.
    assert large < 1.25 * small


def test_a_file_without_the_fields_of_relations_is_read(data_dir, monkeypatch):
    examples = [Example(id="0", format=Format.YES_NO, question="Is it?")]
    fields = [*prepared._schema()][:9]
    with monkeypatch.context() as patch:
        patch.setattr(prepared, "_schema", lambda: pa.schema(fields))
        prepared.write("boolq", "train", data_dir, examples)
    assert list(prepared.examples("boolq", "train", data_dir)) == examples
