"""The process: HTTP in one thread, and the model in the main one."""

import logging
import signal
import socket
import threading
from collections.abc import Callable

import uvicorn

from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.serving import guard, limits
from unifiedqa_v2.serving.app import make_app
from unifiedqa_v2.serving.batcher import Batcher
from unifiedqa_v2.serving.service import Service

_SHORTEST_TOKEN = 16

_log = logging.getLogger(__name__)


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise UserError(f"the token needs at least {_SHORTEST_TOKEN} characters, all ASCII")
    if not (token or guard.is_loopback(host)):
        raise UserError(f"other machines could reach {host or 'that address'}: set UQA_TOKEN")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=limits.OPEN_REQUESTS)
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    listener: socket.socket,
    token: str | None,
    load: Callable[[], tuple[UnifiedQA, Index | None]],
    settings: FileSettings,
) -> None:
    """Reports that it is loading until it is ready. SIGTERM then lets open requests finish."""
    service: Service | None = None
    app = make_app(lambda: service, token)
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    http = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    http.start()
    host, port, *_ = listener.getsockname()
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    _log.info("Listening on %s, while the model loads", address)

    model, documents = load()
    batcher = Batcher(model.answer_planned, model.engine.warm_up())
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))

    def close_after_the_last_reply() -> None:
        http.join()
        batcher.close()

    threading.Thread(target=close_after_the_last_reply, daemon=True).start()
    service = Service(model, batcher, documents, settings)
    _log.info("Ready on %s", address)
    batcher.run()
    if not server.should_exit:
        raise OSError("the HTTP server stopped")
