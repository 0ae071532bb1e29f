import csv
import html
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from unifiedqa_v2.evaluation import tables
from unifiedqa_v2.evaluation.tables import Line, Table

MARKUP = st.text("ab1 _*`[]()<>|\\&#!~$:;-+\n", min_size=1, max_size=12)


def table(cell):
    return [Table("Title", ["name", "score"], [Line([cell, "1.0"], "yes_no")])]


@given(MARKUP)
@example("[a](b) ![a](b) <b> &amp; _a_ *b* `c` ~~d~~ a\\|b")
def test_markdown_renders_a_cell_as_its_own_text(text):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    cells = re.findall(r"<td.*?>(.*?)</td>", page.render(tables.markdown(table(text), [])))
    assert "<" not in cells[0]
    assert [html.unescape(cell) for cell in cells] == [tables.printable(text).strip(), "1.0"]


def test_latex_escapes_every_special_character():
    text = tables.latex(table("[\\input{x}] 5% a_b & $c$ #~^\n"), ["one\n\\two"])
    assert text.startswith("% one\ufffd\\two\n")
    assert (
        r"{[}\textbackslash{}input\{x\}] 5\% a\_b \& \$c\$ \#\textasciitilde{}\textasciicircum{}"
        "\ufffd & 1.0 \\\\\n"
    ) in text


def test_csv_defuses_formulas_and_leaves_numbers():
    text = tables.comma_separated([["=1+1", " @a", 'b,"c"', -2.5]])
    assert list(csv.reader(io.StringIO(text))) == [["'=1+1", "' @a", 'b,"c"', "-2.5"]]


def test_the_terminal_gets_no_markup_or_escape_codes_and_no_cut_numbers(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    tables.show(table("[bold]a:smile:\x1b[2J"), ["[/note]"])
    out = capsys.readouterr().out
    assert re.search(r"\[bold\]a:smile:\ufffd\[2J +1\.0\n", out)
    assert "[/note]" in out
