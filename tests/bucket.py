"""One Cloud Storage bucket on loopback: the part of the JSON API that our libraries use.

Like the real one, it has no folders and no appending.
"""

import base64
import contextlib
import datetime
import email
import hashlib
import http.server
import itertools
import json
import re
import threading
import urllib.parse

import google_crc32c

NAME = "bucket"
ROOT = f"gs://{NAME}"


class Bucket:
    def __init__(self):
        self.objects = {}
        self.descriptions = {}
        self.uploads = {}
        self.numbers = itertools.count(1)
        self.lock = threading.Lock()
        # Takes a request's method, its decoded URL with the start of its body, and its headers.
        # Gives a status to fail it with, or None. Called outside the lock, so it may stall.
        self.fault = lambda method, request, headers: None

    def write(self, name, content):
        with self.lock:
            self._put(name, content, {})

    def saved_steps(self):
        paths = (name.split("/") for name in list(self.objects) if "/checkpoints/" in name)
        return sorted(int(path[2]) for path in paths if path[3:] == ["commit_success.txt"])

    def respond(self, method, url, headers, body):
        """Gives a status, a body (bytes, or JSON) and headers."""
        url = urllib.parse.urlsplit(url)
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path.startswith("/batch/"):
            return self._batch(body)
        if "upload_id" in query:
            return self._continue_upload(query["upload_id"], headers, body)
        route = re.fullmatch(rf"(?:/download|/upload)?/storage/v1/b/{NAME}(/o)?/?(.*)", url.path)
        if not route:
            return _error(404)
        name, *rest = map(urllib.parse.unquote, route[2].split("/"))
        if not route[1]:
            return 200, {"kind": "storage#bucket", "name": NAME}, {}
        if url.path.startswith("/upload/"):
            return self._upload(query, headers, body)
        if not name:
            return 200, self._list(query), {}
        if name not in self.objects:
            return _error(404)
        if refusal := self._refusal(name, query):
            return refusal
        if rest[:1] == ["moveTo"]:
            del self.descriptions[name]
            return self._put(rest[-1], self.objects.pop(name), {})
        if rest[:1] == ["rewriteTo"]:
            _, description, _ = self._put(rest[-1], self.objects[name], {})
            return 200, {"done": True, "resource": description}, {}
        if method == "DELETE":
            del self.objects[name], self.descriptions[name]
            return 204, b"", {}
        if query.get("alt") == "media":
            return self._download(name, headers["Range"])
        return 200, self.descriptions[name], {}

    def _refusal(self, name, query):
        generation = self.descriptions.get(name, {}).get("generation", "0")
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412)
        return (304, b"", {}) if query.get("ifGenerationNotMatch") == generation else None

    def _list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(self.objects):
            if name.startswith(prefix) and (
                query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff")
            ):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    folders.add(f"{prefix}{first}/")
                else:
                    items.append(self.descriptions[name])
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def _download(self, name, wanted):
        content = self.objects[name]
        headers = {"x-goog-generation": self.descriptions[name]["generation"]}
        if not wanted:
            return 200, content, headers
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(content) - int(last))
        part = content[start : int(last) + 1 if first and last else None]
        if not part:
            return _error(416)
        span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206, part, headers | {"Content-Range": span}

    def _upload(self, query, headers, body):
        if query["uploadType"] == "media":
            return self._put(query["name"], body, query)
        if query["uploadType"] == "multipart":
            kind = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(kind + body).get_payload()
            description, content = (part.get_payload(decode=True) for part in parts)
            return self._put(json.loads(description)["name"], content, query)
        number = str(next(self.numbers))
        self.uploads[number] = (query.get("name") or json.loads(body)["name"], bytearray(), query)
        return 200, b"", {"Location": f"http://{headers['Host']}/upload?upload_id={number}"}

    def _continue_upload(self, number, headers, body):
        name, content, query = self.uploads[number]
        content += body
        if headers.get("Content-Range", "").endswith("/*"):
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        return self._put(name, bytes(content), query)

    def _put(self, name, content, query):
        if refusal := self._refusal(name, query):
            return refusal
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.objects[name] = content
        self.descriptions[name] = {
            "kind": "storage#object",
            "bucket": NAME,
            "name": name,
            "size": str(len(content)),
            "generation": str(next(self.numbers)),
            "timeCreated": now,
            "updated": now,
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "crc32c": base64.b64encode(google_crc32c.Checksum(content).digest()).decode(),
        }
        return 200, self.descriptions[name], {}

    def _batch(self, body):
        parts = []
        for key, url in re.findall(r"Content-ID: <(.*?)>\s+DELETE (\S+)", body.decode()):
            status, content, _ = self.respond("DELETE", url, {}, b"")
            parts.append(
                f"--part\r\nContent-Type: application/http\r\nContent-ID: <response-{key}>\r\n\r\n"
                f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\n\r\n"
                f"{json.dumps(content) if content else ''}\r\n"
            )
        kind = {"Content-Type": "multipart/mixed; boundary=part"}
        return 200, "".join([*parts, "--part--\r\n"]).encode(), kind


def _error(status):
    return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}, {}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket = self.server.bucket
        request = f"{urllib.parse.unquote(self.path)} {body[:300].decode('latin-1')}"
        if status := bucket.fault(self.command, request, self.headers):
            response = _error(status)
        else:
            with bucket.lock:
                response = bucket.respond(self.command, self.path, self.headers, body)
        status, content, headers = response
        if isinstance(content, dict):
            content, headers = json.dumps(content).encode(), {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def handle(self):
        # TensorStore hangs up on reads that it no longer needs.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(empty_folder):
    """Gives the bucket, and variables that send every client to it without any credentials."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.bucket = Bucket()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {
            # gcsfs and google-cloud-storage.
            "STORAGE_EMULATOR_HOST": url,
            "FSSPEC_GCS_TOKEN": "anon",
            # TensorStore looks for a metadata server unless it is handed a token.
            "TENSORSTORE_GCS_HTTP_URL": url,
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            # Orbax asks Google about the bucket's layout if google-auth finds any credentials.
            "GOOGLE_APPLICATION_CREDENTIALS": str(empty_folder / "none.json"),
            "CLOUDSDK_CONFIG": str(empty_folder),
            "NO_GCE_CHECK": "true",
            # TensorFlow's own client cannot be redirected.
            "EPATH_USE_TF": "0",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.bucket, env
        finally:
            server.shutdown()
