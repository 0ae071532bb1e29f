import csv
import dataclasses
import io
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given

from tests import fuzzing, support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.answering.answers import Answer
from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.retrieval import Document, Index
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Format
from unifiedqa_v2.relations.extraction import voting
from unifiedqa_v2.relations.extraction.facts import write_facts
from unifiedqa_v2.relations.extraction.inputs import Entity, read_entities, read_relations
from unifiedqa_v2.relations.extraction.subjects import Subjects
from unifiedqa_v2.relations.extraction.voting import extract

TEXT = "Zoë plays the oboe and Piano. She paid 1.5 or 15. Her oboe is old."


class Scripted:
    """Says what the question spells after the entity: `XXX|answer|score`."""

    def answer_stream(self, questions):
        for example in questions:
            _, said, score = example.question.split("|")
            start = example.context.find(said) if said else -1
            span = {"start": start, "end": start + len(said)} if start >= 0 else {}
            yield Answer(id="", answer=said or None, generated=said, score=float(score), **span)


def values(*votes, **options):
    relations = {"plays": [f"XXX|{vote}" for vote in votes]}
    facts = list(extract(Scripted(), [Entity("1", "Zoë", TEXT)], relations, **options))
    assert all(TEXT[fact.start : fact.end] == fact.value for fact in facts)
    return [(fact.value, round(fact.score, 2), fact.votes) for fact in facts]


def test_templates_vote():
    assert values("the oboe|.6", "oboe|.9", "|.9") == [("oboe", 0.5, 2)]
    assert values("oboe|.9", "|.5", "|.5") == []


def test_several_values_come_back_best_first():
    assert values("oboe|.4", "Piano|.8") == [("Piano", 0.4, 1), ("oboe", 0.2, 1)]
    assert values("oboe|.4", "Piano|.8", min_score=0.3) == [("Piano", 0.4, 1)]
    assert values("oboe, piano, harp|.5") == [("oboe", 0.5, 1), ("Piano", 0.5, 1)]
    assert len(values("1.5|.5", "15|.5")) == 2


@pytest.mark.parametrize("vote", ["|.9", "harp|.9", "Zoë|.9", ".|.9"])
def test_no_value_is_given_where_the_text_has_none(vote):
    assert values(vote) == []


def test_sentences_are_asked_apart_and_offsets_are_in_the_whole_text():
    assert values("old|.5", by_sentence=True) == [("old", 0.5, 1)]
    assert values("oboe|.5", by_sentence=True) == [("oboe", 0.5, 1)]


def test_entities_stream_and_stay_apart():
    entities = (Entity(str(n), "Zoë", TEXT if n % 2 else " ") for n in itertools.count())
    facts = extract(Scripted(), entities, {"a": ["XXX|oboe|1"], "b": ["XXX|oboe|1", "XXX||.1"]})
    found = [fact.id + fact.relation for fact in itertools.islice(facts, 4)]
    assert found == ["1a", "1b", "3a", "3b"]


@pytest.mark.parametrize(
    ("entity", "score", "is_found"),
    [("Zoë Ash", 0.5, True), ("Zoe (oboist)", 0.5, True), ("Bo", 0.5, False), ("Bo", 0.9, True)],
)
def test_a_text_that_never_names_the_entity_needs_a_surer_answer(entity, score, is_found):
    facts = extract(Scripted(), [Entity("1", entity, TEXT)], {"r": [f"XXX|oboe|{score}"]})
    assert len(list(facts)) == is_found


class Checking(Scripted):
    """Is sure of the oboe alone."""

    def answer_stream(self, questions):
        for example in questions:
            if example.format == Format.YES_NO:
                yes = 0.9 if example.question.endswith('is "oboe"?') else 0.7
                yield Answer(
                    id="", answer="yes", generated="", score=yes, probabilities=[yes, 1 - yes]
                )
            else:
                yield from super().answer_stream([example])


@pytest.mark.parametrize("tokens", [1, 1000])
def test_values_that_are_in_doubt_need_confirming(tokens, monkeypatch):
    monkeypatch.setattr(voting, "_READERS_TOKENS", tokens)
    monkeypatch.setattr(voting, "can_check", lambda model: True)
    entities = [Entity("1", "Zoë", TEXT), Entity("2", "Bo", TEXT)]
    relations = {"a": ["XXX|old|.75"], "b": ["XXX|oboe|.75"], "c": ["XXX|Piano|.9"]}

    def found(**options):
        return [x.id + x.relation for x in extract(Checking(), entities, relations, **options)]

    # The text does not name Bo, so even a sure value is checked.
    assert found() == ["1b", "1c", "2b"]
    assert found(check=False) == ["1a", "1b", "1c", "2a", "2b", "2c"]


@pytest.mark.parametrize(
    ("width", "template", "checks"),
    [(768, "flan", True), (512, "flan", False), (768, "unifiedqa", False)],
)
def test_only_flan_from_base_up_checks(width, template, checks):
    stored = support.random_model(dataclasses.replace(support.TOY_CONFIG, emb_dim=width))
    assert voting.can_check(UnifiedQA.load(stored, template=template)) == checks


def index_of(**documents):
    """Each line becomes a passage."""
    texts = {k: "\n\n".join(x + " ." * 100 for x in lines) for k, lines in documents.items()}
    return Index(Document(Passage(text, title), title) for title, text in texts.items())


@pytest.mark.parametrize(
    ("entity", "openings"),
    [
        ("Zoë Ash", ["Zoë Ash", "In May", "Ash left", "Born here"]),
        ("Bo Ash (painter)", ["Bo Ash", "He paints"]),
        ("The Who", ["The Who"]),
        ("Cy Ash", []),
    ],
)
def test_only_passages_about_the_entity_are_read(entity, openings):
    index = index_of(
        a=[
            "It rains",
            "Zoë Ash",
            "In May she sang",
            "Ash left",
            "Rain fell",
            "Bo Ash",
            "He paints",
        ],
        b=["She sings", "The Who"],
        zoe_ash=["Born here"],
    )
    found = [" ".join(x.text.split()[:2]) for x in Subjects(index).passages(entity)]
    assert found == openings


def test_a_name_is_found_however_its_accents_are_stored():
    spellings = ["M\u00fcller", "Mu\u0308ller"]
    subjects = Subjects(index_of(a=spellings[:1], b=spellings[1:], c=["Mu"]))
    for name in spellings:
        assert [passage.source for passage in subjects.passages(name)] == ["a", "b"]


def test_documents_serve_entities_without_a_text(caplog):
    index = index_of(Zoë=["One", "Two", "Three", "Fourth", "She plays the oboe"], Bo=["An oboe"])
    entities = [Entity("1", "Zoë", ""), Entity("2", "Cy", ""), Entity("3", "Bo", "Bo's oboe")]
    # Nothing in its template matches, so `s` is put to the first three passages alone.
    relations = {"r": ["XXX plays|oboe|.5"], "s": ["XXX|Four|.5"]}
    facts = list(extract(Scripted(), entities, relations, documents=index))
    assert [(x.id, x.relation, x.source, x.start) for x in facts] == [
        ("1", "r", "Zoë", index.passages[4].start + 14),
        ("3", "r", None, 5),
    ]
    assert caplog.messages == ["No document names 1 of the entities, such as 'Cy'"]


def test_the_command_takes_documents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unifiedqa_v2.cli.relations._load_answerer", lambda config: Scripted())
    (tmp_path / "r.csv").write_text("relation,template\nplays,XXX|oboe|1")
    (tmp_path / "e.csv").write_text("entity\nZoë\nBo")
    (tmp_path / "d.jsonl").write_text(json.dumps({"id": "z", "story": TEXT}))
    support.uqa_in_process(
        *("relations", "extract", "e.csv", "--relations", "r.csv", "--model", "unused"),
        *("--documents", "d.jsonl", "--column", "text=story", "--output", "facts.jsonl"),
    )
    [fact] = support.read_lines(tmp_path / "facts.jsonl")
    assert (fact["entity"], fact["source"], fact["start"]) == ("Zoë", "d.jsonl#z", 14)


def test_csv_holds_what_json_lines_do():
    facts = list(extract(Scripted(), [Entity('a,"b', "Zoë", TEXT)], {"r": ["XXX|oboe|1"]}))
    table, lines = io.StringIO(), io.StringIO()
    write_facts(facts, table, as_csv=True)
    write_facts(facts, lines, as_csv=False)
    [row] = csv.DictReader(io.StringIO(table.getvalue()))
    assert row == {key: str(value) for key, value in json.loads(lines.getvalue()).items()}


def test_csv_cells_stay_text_in_a_spreadsheet():
    table = io.StringIO()
    facts = extract(Scripted(), [Entity("=1+1", "@Zoë", TEXT)], {"r": ["XXX|oboe|1"]})
    write_facts(facts, table, as_csv=True)
    assert table.getvalue().splitlines()[1].startswith("'=1+1,'@Zoë,r,oboe,")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", 'Relation,template\nborn,"When, XXX?"\n\nborn,Year of XXX\nborn,Year of XXX\n'),
        ("r.tsv", "relation\ttemplate\nborn\tWhen, XXX?\nborn\tYear of XXX"),
        ("r.csv", "sep=;\nMy list;\nrelation;template\nborn;When, XXX?\nborn;Year of XXX"),
        ("r.txt", 'relation,template\nborn,"When, XXX?"\nRelation,Template\nborn,Year of XXX'),
        ("r.jsonl", '{"relation": "born", "template": ["When, XXX?", "Year of XXX"]}'),
    ],
)
def test_forms_of_the_relations_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_relations(str(tmp_path / name)) == {"born": ["When, XXX?", "Year of XXX"]}


def test_a_relation_spelt_in_two_ways_is_pointed_out(tmp_path, caplog):
    (tmp_path / "r.csv").write_text("relation,template\nborn,XXX?\nBorn,XXX!\ndied,XXX.")
    assert list(read_relations(str(tmp_path / "r.csv"))) == ["born", "Born", "died"]
    [message] = caplog.messages
    assert "'born' and 'Born'" in message


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_relations, "f.csv", "relation,template\nr,Who?", "line 2: .* has no XXX"),
        (read_relations, "f.jsonl", '{"relation": "r", "template": []}', "has no XXX"),
        (read_relations, "f.csv", "relation,template\n,XXX", "the relation is empty"),
        (read_relations, "f.csv", "relation,template\n", "no rows of relation and"),
        (read_entities, "f.csv", "entity,text\nAnn,One, two", "line 2: 3 cells under"),
        (
            read_entities,
            "f.csv",
            "entity,body\nAnn,One",
            "found 'entity', 'body'. Pass --column text=NAME",
        ),
        (read_entities, "f.jsonl", '{"entity": "A"}', "no column named text"),
        (read_entities, "f.csv", "entity,text\nA,b\ntext,entity", "line 3: .*another order"),
        (read_entities, "f.jsonl", "// a comment", "line 1: not valid JSON"),
        (read_entities, "f.xlsx", "PK", "not a readable .xlsx file"),
        (read_entities, "f.csv", "", "no rows of entity and text"),
        (read_entities, "f.csv", "entity,text,Text\nAnn,a,b", "line 1: there are two columns"),
        (read_entities, "f.jsonl", '{"entity": "A", "text": "a"}\n{"e', "line 2: not valid"),
        (read_entities, "f.jsonl", '{"entity": "A", "text": ["a"]}', "must be text"),
    ],
)
def test_a_bad_row_is_named(tmp_path, read, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        list(read(str(tmp_path / name)))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "rows"


ROW = {"id": 7, "entity": "Zoë", "text": TEXT, "relation": "plays", "template": ["XXX|oboe|1"]}


TABLE = b'entity,text,relation,template\nA,"b, ""c""",r,XXX?\nD,e,r,XXX\n'
DOCUMENT = json.dumps([ROW, ROW], indent=1).encode()


@pytest.mark.parametrize("content", [TABLE, DOCUMENT], ids=["table", "document"])
def test_the_files_that_are_fuzzed_are_read_when_undamaged(scratch, content):
    scratch.write_bytes(content)
    assert (len(list(read_entities(str(scratch)))), len(read_relations(str(scratch)))) == (2, 1)


@given(
    fuzzing.changed_bytes(TABLE)
    | fuzzing.changed_bytes(DOCUMENT)
    | fuzzing.changed_value([ROW, ROW]).map(lambda rows: json.dumps(rows).encode())
)
def test_a_damaged_file_gives_text_or_one_clear_line(scratch, content):
    scratch.write_bytes(content)
    with fuzzing.refused_clearly(scratch):
        for entity in read_entities(str(scratch)):
            assert entity.id and entity.name and all(type(cell) is str for cell in entity)
    with fuzzing.refused_clearly(scratch):
        for name, templates in read_relations(str(scratch)).items():
            assert name and templates and all("XXX" in template for template in templates)


# The command, with a model that answers as `Scripted` does.
SCRIPTED_UQA = f"""
from tests.relations.test_extraction import Scripted
from unifiedqa_v2.cli import relations
relations._load_answerer = lambda config: Scripted()
{support.MAIN}
"""


@pytest.mark.parametrize("entities", ["-", "/dev/stdin"])
def test_the_command_reads_entities_from_a_pipe(tmp_path, pytestconfig, entities):
    (tmp_path / "r.csv").write_text("relation,template\nplays,XXX|oboe|1")
    arguments = ["relations", "extract", entities, "--relations", tmp_path / "r.csv"]
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPTED_UQA, *arguments, "--model", "unused"],
        input=f"entity,text\nZoë,{TEXT}\nBo,An oboe.\n".encode(),
        cwd=pytestconfig.rootpath,
    )
    facts = [json.loads(line) for line in output.splitlines()]
    assert [(fact["entity"], fact["start"]) for fact in facts] == [("Zoë", 14), ("Bo", 3)]


def test_unifiedqa_learns_to_extract_and_to_abstain(toy_run, toy_gin, built, tmp_path):
    run, output = tmp_path / "run", tmp_path / "facts.csv"
    support.uqa_in_process(
        *("relations", "train", "uwre_relation", "--model", toy_run, "--out", run),
        *("--steps", 200, "--data-dir", built, "--gin_file", toy_gin, "--gin.EVAL_PERIOD=0"),
    )
    (tmp_path / "entities.csv").write_text("entity,text\nName1x,Name1x has owl.\nName2x,Name2x is.")
    (tmp_path / "relations.csv").write_text("relation,template\npet,Which red has XXX?")
    arguments = [tmp_path / "entities.csv", "--relations", tmp_path / "relations.csv"]
    support.uqa_in_process("relations", "extract", *arguments, "--model", run, "--output", output)
    [fact] = csv.DictReader(io.StringIO(output.read_text()))
    wanted = {"entity": "Name1x", "relation": "pet", "value": "owl", "start": "11", "end": "14"}
    assert fact.items() >= wanted.items()
