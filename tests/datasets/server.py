"""A web server on the loopback address, for cards to download from."""

import contextlib
import http.server
import threading

# What a server can do besides sending a status or bytes.
HANG_UP, STALL, CUT_OFF = "hang up", "stall", "cut off"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        replies = self.server.replies.get(name, [404])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply == STALL:
            self.server.closing.wait()
        elif isinstance(reply, int):
            self.send_error(reply)
        elif reply != HANG_UP:
            body = b"{}\n" if reply == CUT_OFF else reply
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + (reply == CUT_OFF)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests, self.closing = {}, [], threading.Event()

    def serve(self, name, *replies):
        """Gives a URL that answers with each reply in turn, and then repeats the last."""
        self.replies[name] = list(replies)
        return f"http://127.0.0.1:{self.server_port}/{name}"


@contextlib.contextmanager
def running():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
