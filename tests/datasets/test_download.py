import hashlib
import io
import json
import zipfile

import pytest

from tests.datasets.server import CUT_OFF, HANG_UP, STALL
from unifiedqa_v2.datasets import download, preparation, prepared

pytestmark = pytest.mark.usefixtures("pauses")

LINES = [
    json.dumps({"question": f"is it {n}", "title": "T", "passage": "P", "answer": True}) + "\n"
    for n in range(4)
]
ROWS, FEWER = "".join(LINES).encode(), "".join(LINES[:3]).encode()


def card(url, *mirrors, checksum_of=None, second=None, keys=""):
    text = f'extends = "boolq"\n{keys}\n[[sources]]\nurl = "{url}"\nmirrors = {list(mirrors)}\n'
    if checksum_of:
        text += f'size = {len(checksum_of)}\nsha256 = "{hashlib.sha256(checksum_of).hexdigest()}"\n'
    if second:
        text += '[[alternatives]]\nreader = "boolq"\nsplits.validation = "copy.jsonl"\n'
        text += f'sources = [{{url = "{second}"}}]\n'
    return text


@pytest.fixture
def prepare_all(own_cards, data_dir):
    """Prepares the given cards in one command."""

    def prepare_all(*texts):
        names = [f"served{number}" for number in range(len(texts))]
        own_cards({f"{name}.toml": text for name, text in zip(names, texts, strict=True)})
        return list(preparation.prepare_all(preparation.select(names), data_dir))

    return prepare_all


@pytest.fixture
def prepare(prepare_all):
    return lambda text: prepare_all(text)[0]


def test_a_download_is_announced_and_kept(prepare, server, caplog):
    caplog.set_level("INFO")
    url = server.serve("dev.jsonl", ROWS)
    assert prepare(card(url)).counts == prepare(card(url)).counts == {"validation": 4}
    assert (server.requests, caplog.messages) == (["dev.jsonl"], [f"Downloading {url}"])


def test_a_downloaded_archive(prepare, server):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("release/train.jsonl", ROWS)
    url = server.serve("release.zip", packed.getvalue())
    assert prepare(card(url, checksum_of=packed.getvalue())).counts == {"train": 4}


def test_a_wrong_checksum_prepares_nothing_and_is_not_kept(prepare, server, data_dir):
    text = card(server.serve("dev.jsonl", ROWS.replace(b"1", b"9"), ROWS), checksum_of=ROWS)
    assert prepare(text).error.endswith("dev.jsonl: its size or sha256 is not the one expected")
    assert not prepared.is_prepared("served0", "validation", data_dir)
    assert prepare(text).counts == {"validation": 4}


@pytest.mark.parametrize("reply", [403, 404, FEWER, 503, HANG_UP, CUT_OFF], ids=str)
def test_the_first_mirror_that_has_the_bytes_serves_at_once(prepare, server, pauses, reply):
    urls = [server.serve("dev.jsonl", reply), server.serve("wrong", FEWER)]
    urls += [server.serve("right", ROWS), server.serve("spare", ROWS)]
    assert prepare(card(*urls, checksum_of=ROWS)).counts == {"validation": 4}
    assert (server.requests, pauses) == (["dev.jsonl", "wrong", "right"], [])


def test_refusals_are_named_and_not_waited_for(prepare, server, pauses):
    first, mirror = server.serve("dev.jsonl", 403), server.serve("mirror", 404)
    outcome = prepare(card(first, mirror))
    assert outcome.error == (
        f"cannot download {first}: HTTP status 403, nor {mirror}: HTTP status 404"
    )
    assert (outcome.may_pass, pauses) == (False, [])


@pytest.mark.parametrize("fault", [500, 503, 429, HANG_UP, CUT_OFF, STALL])
def test_an_outage_is_waited_out(prepare, server, monkeypatch, fault):
    monkeypatch.setattr(download, "TIMEOUTS", (5, 0.5))
    urls = server.serve("dev.jsonl", 403), server.serve("mirror", fault, fault, ROWS)
    assert prepare(card(*urls)).counts == {"validation": 4}
    assert server.requests == ["dev.jsonl", *["mirror"] * 3]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(503, "HTTP status 503"), (HANG_UP, "could not be reached"), (CUT_OFF, "was cut off")],
)
def test_a_lasting_outage_may_pass_and_leaves_no_file(
    prepare, server, pauses, tmp_path, fault, cause
):
    outcome = prepare(card(server.serve("dev.jsonl", fault), second=server.serve("gone", 404)))
    assert cause in outcome.error
    assert (outcome.may_pass, sum(pauses)) == (True, 7)
    assert not list((tmp_path / "cache/downloads").iterdir())


def test_with_no_network_a_mixture_waits_once(prepare_all, new_server, pauses):
    hosts = [new_server() for _ in range(3)]
    urls = [hosts[n % 3].serve(f"{n}/dev.jsonl", HANG_UP) for n in range(27)]
    outcomes = prepare_all(*map(card, urls))
    assert all(outcome.may_pass for outcome in outcomes)
    assert sum(pauses) == 7
    assert [len(host.requests) for host in hosts] == [len(pauses) + 1, 1, 1]


@pytest.mark.parametrize("reply", [ROWS, 404, 503], ids=["file", "refusal", "busy"])
def test_a_dead_host_costs_one_wait_and_not_the_patience_with_others(
    prepare_all, new_server, reply
):
    dead, alive, flaky = new_server(), new_server(), new_server()
    outcomes = prepare_all(
        card(dead.serve("a/dev.jsonl", HANG_UP)),
        card(alive.serve("dev.jsonl", reply, ROWS)),
        card(dead.serve("b/dev.jsonl", HANG_UP)),
        card(flaky.serve("dev.jsonl", HANG_UP, ROWS)),
    )
    assert [bool(outcome.counts) for outcome in outcomes] == [False, reply != 404, False, True]
    assert "b/dev.jsonl" not in dead.requests


def test_a_second_source_is_left_alone_while_the_first_serves(prepare, server):
    prepare(card(server.serve("dev.jsonl", ROWS), second=server.serve("copy.jsonl", ROWS)))
    assert server.requests == ["dev.jsonl"]


@pytest.mark.parametrize("reply", [403, 503, b"<html>Sign in</html>"], ids=str)
def test_a_second_source_stands_in(prepare, server, new_server, caplog, reply):
    second = new_server().serve("copy.jsonl", ROWS)
    text = card(server.serve("dev.jsonl", reply), second=second)
    assert prepare(text).counts == {"validation": 4}
    assert "; trying another source" in caplog.text


def test_other_data_stands_in_for_a_source_that_is_gone_but_not_in_an_outage(
    prepare, server, new_server, caplog
):
    def with_first(reply):
        second = new_server().serve("copy.jsonl", ROWS)
        text = card(server.serve("dev.jsonl", reply), second=second)
        return prepare(text + 'differs = "It is shorter."')

    assert with_first(503).may_pass
    assert with_first(403).counts == {"validation": 4}
    assert "not the data of its first source. It is shorter." in caplog.text


def test_an_unreadable_download_with_no_checksum_is_fetched_again(prepare, server):
    text = card(server.serve("dev.jsonl", b"<html>Sign in</html>", ROWS))
    assert "dev.jsonl, line 1" in prepare(text).error
    assert prepare(text).counts == {"validation": 4}


@pytest.mark.parametrize(
    ("published", "said"),
    [(4, []), (5, ["served0: the download has 4 validation questions, not the published 5"])],
)
def test_a_download_says_if_it_has_not_the_published_count(
    prepare, server, caplog, published, said
):
    caplog.set_level("WARNING", "unifiedqa_v2")
    text = card(server.serve("dev.jsonl", ROWS), keys=f"published.validation = {published}")
    assert (prepare(text).counts, caplog.messages) == ({"validation": 4}, said)


def test_a_second_source_with_a_wrong_count_replaces_nothing(prepare, server, data_dir):
    prepare(card(server.serve("old/dev.jsonl", ROWS)))
    first, second = server.serve("dev.jsonl", 403), server.serve("copy.jsonl", FEWER)
    text = card(first, second=second, keys="published.validation = 4")
    assert prepare(text).error.endswith(
        "copy.jsonl has 3 validation questions, not the published 4"
    )
    assert prepared.count("served0", "validation", data_dir) == 4
    assert prepare(text + "published.validation = 3").counts == {"validation": 3}


def test_a_folder_is_not_held_to_the_published_count(read, caplog):
    assert len(read("boolq", {"dev.jsonl": ROWS})) == 4
    assert not caplog.messages
