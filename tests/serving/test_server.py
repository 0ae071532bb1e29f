"""`uqa serve` as its clients meet it."""

import concurrent.futures
import contextlib
import http.client
import json
import logging
import random
import select
import shutil
import signal
import time

import jax
import pytest
import requests

from tests import support
from tests.serving.conftest import TOKEN, serving, wait_until_ready
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.serving import limits

pytest.importorskip("fastapi")

ROWS = list(support.questions(24, seed=3))
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(toy_run, notes):
    with serving("--model", toy_run, "--documents", notes) as (process, address):
        early = [
            requests.get(f"{address}/health"),
            requests.post(f"{address}/answer", json=ROWS[0]),
        ]
        assert [reply.status_code for reply in early] == [503, 503]
        wait_until_ready(process)
        yield address


def post(server, body, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body)
    return requests.post(f"{server}/answer", body, headers=JSON | headers)


def started(server, body, length=None, **headers):
    """A request whose reply has not been read. With `length`, its body is not yet whole."""
    connection = http.client.HTTPConnection(server.removeprefix("http://"))
    connection.putrequest("POST", "/answer")
    for name, value in (JSON | {"Content-Length": length or len(body)} | headers).items():
        connection.putheader(name, value)
    connection.endheaders(body)
    return contextlib.closing(connection)


def test_answers_are_those_of_the_command_and_bad_requests_harm_none(server, toy_run):
    assert server.startswith("http://127.0.0.1:")
    assert requests.get(f"{server}/health").json() == {"status": "ok"}
    expected = [answer.to_json() for answer in UnifiedQA.load(toy_run).answer_batch(ROWS)]
    with concurrent.futures.ThreadPoolExecutor(16) as clients:
        replies = [*clients.map(lambda x: post(server, x), [y for x in ROWS for y in (x, {})])]
    assert {reply.status_code for reply in replies[1::2]} == {422}
    for found in ([reply.json() for reply in replies[::2]], post(server, ROWS).json()):
        for ours, theirs in zip(found, expected, strict=True):
            assert ours == {
                key: pytest.approx(value, abs=1e-4) if key in ("score", "probabilities") else value
                for key, value in theirs.items()
            }
    assert post(server, []).json() == []


def test_documents_are_the_servers_own(server, notes):
    assert post(server, {"question": "first word?"}).json()["source"] == str(notes)
    refusal = post(server, {"question": "first word?", "documents": [str(notes)]})
    assert refusal.status_code == 422 and "cannot name documents" in refusal.text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"question": ', 400, "line 1, column 14"),
        (b'"\xff"', 400, "UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        ([ROWS[0], 7], 422, "question 2: a row must map"),
        ({"context": "red"}, 422, "no column is named question"),
        ({"question": ["a"]}, 422, "the question must be text"),
        ({"question": "\ud83d"}, 422, "the question holds half"),
        ({"question": "a", "options": ["red"]}, 422, "the only option"),
        ({"question": "a", "format": "essay"}, 422, "format"),
        ({"question": "a", "format": "over the limit"}, 422, "over the limit"),
        ({"question": "a" * 100_001}, 413, "the question is over"),
        ({"question": "a", "options": [*range(65)]}, 413, "options is over"),
        ([{}] * 1001, 413, "1,000 rows"),
    ],
    ids=range(13),
)
def test_a_bad_request_is_told_why(server, body, status, cause):
    reply = post(server, body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


def test_a_large_body_and_a_full_queue(server):
    with started(server, b"", limits.BODY_BYTES + 1) as connection:
        assert connection.getresponse().status == 413
    in_chunks = (b" " * 1_000_000 for _ in range(17))
    assert requests.post(f"{server}/answer", in_chunks, headers=JSON).status_code == 413

    with contextlib.ExitStack() as stack:
        body, count = b" " * (limits.BODY_BYTES - 1), limits.OPEN_BYTES // limits.BODY_BYTES + 1
        unfinished = [
            stack.enter_context(started(server, body, limits.BODY_BYTES)) for _ in range(count)
        ]
        [ready, *_], _, _ = select.select([x.sock for x in unfinished], [], [], 60)
        refusal = next(x for x in unfinished if x.sock is ready).getresponse()
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    deadline = time.monotonic() + 60
    while not post(server, json.dumps(ROWS[0]).encode() + body[1000:]).ok:
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
)
def test_another_sites_page_cannot_call_it(server, headers, status):
    reply = post(server, ROWS[0], **headers)
    assert reply.status_code == status and "Access-Control-Allow-Origin" not in reply.headers


def test_the_description(server):
    described = requests.get(f"{server}/openapi.json").json()
    assert described["paths"].keys() == {"/answer", "/health"}
    schemas = described["components"]["schemas"]
    assert schemas["Row"]["required"] == ["question"]
    assert post(server, ROWS[0]).json().keys() <= schemas["Answer"]["properties"].keys()


@pytest.mark.parametrize(("token", "cause"), [("", "set UQA_TOKEN"), ("short", "at least 16")])
def test_other_machines_need_a_token(token, cause, monkeypatch):
    monkeypatch.setenv("UQA_TOKEN", token)
    done = support.uqa_in_process("serve", "--model", "a/b", "--host", "0.0.0.0", expect=2)
    assert cause in done.stderr


def test_with_a_token_and_sigterm_finishes_what_is_in_flight(server, toy_run):
    with serving("--model", toy_run, env={"UQA_TOKEN": TOKEN}) as (process, address):
        wait_until_ready(process)
        for wrong in ({}, {"Authorization": "Bearer é" + TOKEN}, {"Authorization": TOKEN}):
            assert post(address, ROWS[0], **wrong).status_code == 401
        with_token = {"Authorization": f"Bearer {TOKEN}"}
        body = json.dumps(ROWS * 10).encode()
        with started(address, body[:-1], len(body), **with_token) as connection:
            assert post(address, ROWS[0], Host="any.example", **with_token).ok
            process.send_signal(signal.SIGTERM)
            deadline = time.monotonic() + 30
            with pytest.raises(requests.ConnectionError):
                while requests.get(f"{address}/health").ok:
                    assert time.monotonic() < deadline
            connection.send(body[-1:])
            answers = json.load(connection.getresponse())
        assert [x["answer"] for x in answers] == [row["answer"] for row in ROWS * 10]
        assert process.wait(60) == 0


def test_no_batch_compiles_after_the_warm_up(server, toy_run, caplog):
    model, rng = UnifiedQA.load(toy_run), random.Random(0)
    most = model.engine.warm_up().inputs
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for count in (1, 1, 2, 3, 7, 13, 30, most // 2 + 1):
            rows = [*support.questions(count, seed=count)]
            for row in rng.sample(rows, (count + 1) // 2):
                row["context"] += " two" * rng.randrange(50)
            model.answer_batch(rows)
    assert [line[:300] for line in caplog.messages if line.startswith("Compiling")] == []


def test_the_page_in_a_browser_on_a_phone(server):
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    markup = "<img src=x onerror=alert(1)>"
    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, asked = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server)

        def ask(**fields):
            for name, text in fields.items():
                page.fill(f"[name={name}]", text)
            with page.expect_response("**/answer"):
                page.click("button")
            page.wait_for_selector("button:enabled")

        ask(question="first word?", context="blue one salt")
        assert page.text_content("#answer") == page.text_content("#passage mark") == "blue"
        ask(options=f"blue\n{markup}\n")
        assert page.text_content("#options mark").startswith("blue (")
        assert markup in page.text_content("#options")
        ask(options="blue")
        assert "the only option" in page.text_content("#error")

        # The toy model reads no emoji, so this answer is given to the page.
        passage = f"😀😀 {markup} " + "x" * 300
        reply = {"id": "1", "answer": markup, "score": 1, "start": 3, "end": 3 + len(markup)}
        page.route("**/answer", lambda route: route.fulfill(json=reply))
        ask(options="", context=passage)
        assert page.text_content("#passage mark") == page.text_content("#answer") == markup
        assert page.text_content("#passage") == passage and not page.query_selector("img")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.route("**/answer", lambda route: route.fulfill(status=401, json={}))
        ask()
        with page.expect_request("**/answer") as sent:
            ask(token=TOKEN)
        assert sent.value.headers["authorization"] == f"Bearer {TOKEN}"
        assert all(url.startswith(server) for url in asked)
