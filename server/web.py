"""MCP over HTTP: Streamable HTTP at /mcp and the older SSE at /sse, both behind one guard."""

import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import anyio
import uvicorn
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_dual_era_loop
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.tokens import Tokens
from herma.server.home import Home, passed_environment
from herma.server.launch import MAX_MESSAGE_BYTES
from herma.server.peer import ASGI_KEY, Peer

MOST_SESSIONS = 1000  # with several thousand, each full garbage collection would hold up all of them
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Binding:
    listener: socket.socket
    url: str
    host_names: frozenset[str]
    tls: tuple[str, str | None] | None


def bind(host: str, port: int, extra_names: list[str], certificate: str | None, key: str | None) -> Binding:
    """Claim the port and check the certificate, before anything else is disturbed."""
    if key and not certificate:
        raise HermaError("--tls-key needs --tls-cert.")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key)
        except OSError as error:
            raise HermaError(f"Cannot load the TLS certificate and key ({error.strerror}). Give PEM files.") from error
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        raise HermaError(f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    names = frozenset({*_LOOPBACK_NAMES, host.lower(), *filter(None, map(_host_name, extra_names))})
    tls = (certificate, key) if certificate else None
    return Binding(listener, f"{'https' if tls else 'http'}://{address}", names, tls)


class WebDoorway:
    def __init__(self, home: Home, server: Server[Any], tokens: Tokens, binding: Binding) -> None:
        self._home = home
        self._server = server
        self._tokens = tokens
        self._binding = binding
        self._environment = passed_environment()
        self._streamable = StreamableHTTPSessionManager(
            server, max_request_body_size=MAX_MESSAGE_BYTES, max_sessions=MOST_SESSIONS
        )
        self._sse = SseServerTransport("/messages/", max_request_body_size=MAX_MESSAGE_BYTES)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        certificate, key = self._binding.tls or (None, None)
        config = uvicorn.Config(
            self,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=1,
            timeout_keep_alive=75,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        http = _Uvicorn(config)
        async with self._streamable.run(), anyio.create_task_group() as group:
            group.start_soon(http.serve, [self._binding.listener])
            yield
            http.should_exit = AppStatus.should_exit = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].rstrip("/")
        if refusal := self._admit(scope):
            await refusal(scope, receive, send)
        elif path == "/mcp":
            await self._streamable.handle_request(scope, receive, send)
        elif path == "/messages":
            await self._sse.handle_post_message(scope, receive, send)
        elif path == "/sse" and scope["method"] == "GET":
            async with self._sse.connect_sse(scope, receive, send) as (incoming, outgoing):
                await serve_dual_era_loop(self._server, incoming, outgoing, lifespan_state={})
        else:
            await _refusal(404, "Herma serves MCP at /mcp, and the older SSE at GET /sse.")(scope, receive, send)

    def _admit(self, scope: Scope) -> JSONResponse | None:
        """Refuse the request, or note its caller in the scope."""
        headers = Headers(scope=scope)
        # The address that the connection came in on is safe to allow: DNS rebinding needs a name.
        allowed = self._binding.host_names | {scope["server"][0]}
        if (host := _host_name(headers.get("host", ""))) not in allowed:
            return _refusal(421, f"This host name is not allowed. Start the server with --allow-host {host}.")
        if "origin" in headers and _host_name(headers["origin"]) not in allowed:
            return _refusal(403, "Pages from this origin may not call Herma.")
        kind, _, secret = headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer" or not (token := self._tokens.verify(secret.strip())):
            problem = "The token is wrong or revoked." if secret else "A bearer token is needed."
            return _refusal(401, f"{problem} Make one with `herma token create NAME`.", {"WWW-Authenticate": "Bearer"})

        project = self._home.project_for(None)
        caller = Caller(
            f"token:{token.name}", token.scopes, project, token.name, "http", self._environment, token.space
        )
        # Only a client with a session cancels by message. For the others, a cancel looks like a lost connection.
        scope[ASGI_KEY] = Peer(caller, is_gone="mcp-session-id" not in headers)
        # The SDK ties each session to the user that opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=token.name, scopes=[]))
        return None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them


def _host_name(address: str) -> str | None:
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return None


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": message}}, status, headers)
