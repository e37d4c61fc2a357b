"""ASGI middleware that checks each request's host, origin, token and size before any route sees it."""

import ipaddress
import re
import secrets

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pygkge.server.schemas import MAX_BODY_BYTES

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
RESPONSE_HEADERS = [
    (b"content-security-policy", CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]
HOST_HEADER = re.compile(r"\[(.+)](?::\d+)?|([^:]+)(?::\d+)?")
BODY_SIZE_ERROR = f"the request body is over the limit of {MAX_BODY_BYTES:,} bytes"


def is_loopback(host: str) -> bool:
    """Whether ``host`` is ``localhost`` or a loopback address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class SecurityMiddleware:
    """Without a ``token``, the ``Host`` header must be a loopback host, which defeats DNS rebinding.

    With one, any host is accepted and ``/api/`` requires it. The page's own files hold no data.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        byte_count = 0

        async def receive_within_limit() -> Message:
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > MAX_BODY_BYTES:  # A chunked body has no Content-Length.
                raise HTTPException(413, BODY_SIZE_ERROR)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *RESPONSE_HEADERS]
            await send(message)

        handler = self.check_request(scope) or self.app
        await handler(scope, receive_within_limit, send_with_headers)

    def check_request(self, scope: Scope) -> JSONResponse | None:
        """The error response, or ``None`` if the request may proceed."""
        headers = Headers(scope=scope)
        # The substring test also covers an app that is mounted under a prefix.
        is_api, host = "/api/" in scope["path"], headers.get("host", "")
        if self.token is None:
            if not (match := HOST_HEADER.fullmatch(host)) or not is_loopback(match[1] or match[2]):
                detail = f"the Host header {host!r} is not a loopback host; to allow it, serve with a token"
                return JSONResponse({"detail": detail}, 400)
        elif is_api:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.encode(), self.token.encode()):
                detail = "the token is missing or wrong; send the header Authorization: Bearer TOKEN"
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if is_api and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return JSONResponse({"detail": "requests from a page of another origin are not allowed"}, 403)
        if (length := headers.get("content-length", "")).isdecimal() and int(length) > MAX_BODY_BYTES:
            return JSONResponse({"detail": BODY_SIZE_ERROR}, 413)
        return None
