"""The part of Hugging Face's protocol that downloads use, served on loopback."""

import hashlib
import http.server
import re

COMMIT = "c" * 40


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.requests = []
        # By method, what the next requests meet: a status, "hang up" or "cut off".
        self.faults = {"HEAD": [], "GET": []}

    def downloads(self):
        return sorted(name for method, name in self.requests if method == "GET")


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not (match := re.fullmatch(r"/(.+)/resolve/\w+/(.+)", self.path)):
            return self._reply(404)
        repository, name = match.groups()
        self.server.requests.append((self.command, name))
        faults = self.server.faults[self.command]
        fault = faults.pop(0) if faults else None
        if fault == "hang up":
            return None
        if isinstance(fault, int):
            return self._reply(fault)
        if repository not in self.server.repositories:
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if (content := self.server.repositories[repository].get(name)) is None:
            return self._reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        start = int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self._reply(206 if start else 200, headers, len(content) - start)
        if self.command == "GET":
            self.wfile.write(content[start : -10 if fault == "cut off" else None])
        return None

    do_HEAD = do_GET

    def _reply(self, status, headers=None, length=0):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
