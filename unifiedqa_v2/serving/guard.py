"""Who may call the server: no other site's page, and beyond this machine only with the token."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from fastapi import HTTPException, Request


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_host(request: Request, token: str | None) -> None:
    """Another site can point its own name at 127.0.0.1, and its pages would then be same-origin."""
    try:
        name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        name = ""
    if not token and not is_loopback(name):
        raise HTTPException(403, "without a token, the Host must be localhost or 127.0.0.1")


def check_caller(request: Request, token: str | None) -> None:
    check_host(request, token)
    headers = request.headers
    # A browser says where a call comes from. Behind a proxy, only the first is to be trusted.
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    is_own = origin is None or origin.partition("://")[2] == headers.get("host")
    if not (site in ("same-origin", "none") if site else is_own):
        raise HTTPException(403, "a page on another site may not call this server")
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if token and not (scheme.lower() == "bearer" and _is_same(given.strip(), token)):
        cause = "give the token in the header Authorization: Bearer TOKEN"
        raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
    # No page can send this type to another site without asking it first.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send the header Content-Type: application/json")


def _is_same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode("latin-1"), token.encode())
