"""Compressed files, workbooks and other encodings."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from compression import zstd

import openpyxl
import pytest

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.errors import UserError

TEXT = "question,answer\nWhere is the café?,Upstairs\n"


def zipped(content, names=("quiz.csv", "__MACOSX/._quiz.csv")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


PACKERS = {"a.csv.gz": gzip.compress, "a.csv.bz2": bz2.compress, "a.CSV.XZ": lzma.compress}
PACKERS |= {"a.csv.zst": zstd.compress, "a.zip": zipped}


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files(read, monkeypatch, name):
    packed = PACKERS[name](TEXT.encode())
    assert read(name, packed) == read("a.csv", TEXT)
    for damaged in (packed[: len(packed) // 2], packed[:40] + bytes(8) + packed[48:], TEXT):
        with pytest.raises(UserError, match=f"{name}.*(cannot be|not UTF-8|NUL)"):
            read(name, damaged)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    monkeypatch.setattr(limits, "UNPACKED_TIMES", 10)
    with pytest.raises(UserError, match="unpacks to over the limit"):
        read(name, PACKERS[name](TEXT.encode() + (b" " * 999 + b"\n") * 3000))


def test_a_zip_of_several_files(read):
    with pytest.raises(UserError, match=r"must hold one file, and this holds 'a\.csv', 'b\.csv'"):
        read("a.zip", zipped(TEXT, ["a.csv", "b.csv"]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman"])
def test_encodings(read, encoding):
    with pytest.raises(UserError, match="--encoding"):
        read("a.csv", TEXT.encode(encoding))
    assert read("a.csv", TEXT.encode(encoding), encoding=encoding) == read("b.csv", TEXT)


@pytest.mark.parametrize("encoding", ["klingon", "zip"])
def test_an_unknown_encoding(read, encoding):
    with pytest.raises(UserError, match="there is no text encoding"):
        read("a.csv", TEXT, encoding=encoding)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_gives_what_its_cells_show(read, caplog):
    cells = [1999, 0.1 + 0.2, "007", True, datetime.datetime(2020, 1, 2), 'a, "b"\nc']
    first = [["My quiz"], [], ["Question", "Answer", "Notes"], *(["What?", x] for x in cells)]
    book = workbook(
        one=first, about=[["Made by Ana"]], two=[["answer", "question"], ["Bo", "Who?"]]
    )
    answers = ["1999", "0.3", "007", "yes", "2020-01-02", 'a, "b"\nc', "Bo"]
    assert [example.answers[0] for example in read("a.xlsx", book)] == answers
    assert "sheet 'about'" in caplog.text
    assert len(read("a.xlsx", book, columns={"rows": "two"})) == 1


def test_a_wrapped_header_that_comes_again_in_a_sheet_is_no_row(read):
    header = ["question\ntext", "answer"]
    book = workbook(one=[header, ["Who?", "Ana"], header, ["Where?", "Oslo"]])
    assert [example.answers for example in read("a.xlsx", book)] == [("Ana",), ("Oslo",)]


def test_what_is_wrong_with_a_workbook(read, monkeypatch):
    rows = [["question", "answer"], ["Who?", "Ana"], [], [None, "Bo"]]
    with pytest.raises(UserError, match="sheet 'one', row 4: the question is empty"):
        read("a.xlsx", workbook(one=rows))
    with pytest.raises(UserError, match="--column rows=train"):
        read("a.xlsx", workbook(train=rows[:2], test=rows[:2]))
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit of 1,000 bytes"):
        read("a.xlsx", workbook(one=rows[:2]))
