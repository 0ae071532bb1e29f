import hashlib
import http.server
import io
import json
import threading
import zipfile

import pytest

from unifiedqa_v2.datasets import preparation, prepared

ROWS = b"".join(
    json.dumps({"question": f"is it {n}", "title": "T", "passage": "P", "answer": True}).encode()
    + b"\n"
    for n in range(4)
)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        return self.wfile.write(self.server.body[: self.server.cut_at])

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.cut_at, server.requests = ROWS, None, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(server, own_cards, data_dir, tmp_path, monkeypatch):
    """Prepares a card whose one source is on the local server."""
    monkeypatch.setenv("UQA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def download(expected=ROWS, name="dev.jsonl"):
        # TFDS remembers a URL's checksum for the life of the process, and ports come round again.
        url = f"http://127.0.0.1:{server.server_port}/{tmp_path.name}/{name}"
        card = f'extends = "boolq"\n[[sources]]\nurl = "{url}"\n'
        if expected:
            card += f'size = {len(expected)}\nsha256 = "{hashlib.sha256(expected).hexdigest()}"'
        own_cards({"served.toml": card})
        [outcome] = preparation.prepare_all(preparation.select(["served"]), data_dir)
        return outcome

    return download


def test_a_download_shows_progress_and_is_kept(download, server, capsys):
    assert download().counts == download().counts == {"validation": 4}
    assert server.requests == 1
    printed = capsys.readouterr()
    assert "Dl Completed" in printed.err
    assert not printed.out


def test_a_downloaded_archive(download, server):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("release/train.jsonl", ROWS)
    server.body = buffer.getvalue()
    assert download(server.body, "release.zip").counts == {"train": 4}


def test_a_wrong_checksum_prepares_nothing_and_is_not_kept(download, server, data_dir):
    server.body = ROWS.replace(b"is it 1", b"is it 9")
    assert download().error.endswith("dev.jsonl: its size or sha256 is not the one expected")
    assert not prepared.is_prepared("served", "validation", data_dir)
    server.body = ROWS
    assert download().counts == {"validation": 4}


@pytest.mark.parametrize("expected", [ROWS, None], ids=["checksum", "no checksum"])
def test_a_cut_off_transfer_fails_even_at_a_line_end(download, server, tmp_path, expected):
    server.cut_at = len(ROWS) // 2
    assert "the transfer was cut off" in download(expected).error
    assert not list(tmp_path.glob("cache/**/*.jsonl"))
    server.cut_at = None
    assert download(expected).counts == {"validation": 4}


def test_a_file_that_is_gone(download, server):
    server.body = None
    assert download().error.endswith("dev.jsonl: HTTP code: 404")


def test_a_server_that_hangs_up(download, monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda self: None)
    assert "the server could not be reached" in download().error
