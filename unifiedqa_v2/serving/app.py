"""The routes."""

import importlib.metadata
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from unifiedqa_v2.serving import bodies, guard
from unifiedqa_v2.serving.service import Service

_PAGE = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_PAGE |= {"/page.css": ("page.css", "text/css")}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def make_app(ready: Callable[[], Service | None], token: str | None) -> FastAPI:
    """`ready` gives None until the model has loaded and compiled."""
    version = importlib.metadata.version("unifiedqa-v2")
    # FastAPI's own pages of documentation load their scripts from the network.
    app = FastAPI(title="UnifiedQA-v2", version=version, docs_url=None, redoc_url=None)
    operation, schemas = bodies.described()

    @app.post("/answer", openapi_extra=operation | ({"security": [{"token": []}]} if token else {}))
    async def answer(request: Request) -> Response:
        """Answers a row or a list of rows, with the fields of `uqa answer`."""
        guard.check_caller(request, token)
        if not (service := ready()):
            raise HTTPException(503, "the model is still loading", {"Retry-After": "5"})
        return Response(await service.answer(request), media_type="application/json")

    @app.get("/health", responses={503: {"description": "The model is loading or compiling"}})
    async def health(request: Request) -> JSONResponse:
        """Needs no token."""
        guard.check_host(request, token)
        if ready():
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "loading"}, 503)

    for route, (name, kind) in _PAGE.items():
        app.add_route(route, _page(name, kind), include_in_schema=False)

    security = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["components"] = {"schemas": schemas, "securitySchemes": security}
    return app


def _page(name: str, kind: str) -> Callable[[Request], Awaitable[Response]]:
    content = (Path(__file__).parent / "templates" / name).read_bytes()

    async def send(_: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

    return send
