"""The link to one plugin. It is made on first use, and made again after the plugin has died."""

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from herma import HermaError
from herma.resources.programs import trusted_first
from herma.server.config.plugins import ARGS_ELSEWHERE, PluginConfig
from herma.server.home import passed_environment
from herma.tools.tool import Arguments

START_SECONDS, CALL_SECONDS = 120, 1800  # npx and uvx download the plugin first
MAX_TOOLS, MAX_EVENT_BYTES, MAX_LOG_BYTES = 1000, 32 * 2**20, 2**20


class Connection:
    def __init__(
        self, name: str, config: PluginConfig, log: Path, on_listing: Callable[[list[types.Tool]], Awaitable[None]]
    ) -> None:
        self.name = name
        self.config = config
        self.problem = ""
        self._log = log
        self._on_listing = on_listing
        self._keeper: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client | None] = asyncio.Future()
        self._is_stale = asyncio.Event()

    def start(self) -> None:
        if not self._keeper or self._keeper.done():
            self._client = asyncio.Future()
            self._keeper = asyncio.create_task(self._keep(self._client), context=contextvars.Context())

    async def client(self) -> Client:
        self.start()
        if not (client := await asyncio.shield(self._client)):
            raise HermaError(f"The plugin {self.name} does not start: {self.problem or 'it was stopped.'}")
        return client

    async def call(self, tool: str, arguments: Arguments) -> types.CallToolResult:
        client = await self._living_client()
        try:
            return await client.call_tool(tool, dict(arguments), read_timeout_seconds=CALL_SECONDS)
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
            raise HermaError(
                f"The plugin {self.name} went away during the call, which may or may not have taken effect."
            ) from error

    async def close(self) -> None:
        if keeper := self._keeper:
            if not keeper.cancelling():
                keeper.cancel()
            await asyncio.wait([keeper])

    def bound_log(self) -> None:
        with suppress(OSError):
            if self._log.stat().st_size > MAX_LOG_BYTES:
                os.truncate(self._log, 0)

    async def _living_client(self) -> Client:
        """A call is never sent twice, so a request that changes nothing finds out first whether the link holds."""
        client = await self.client()
        try:
            async with asyncio.timeout(START_SECONDS):
                session = client.session
                await (
                    session.send_discover(client.protocol_version) if session.discover_result else session.send_ping()
                )
        except (MCPError, TimeoutError) as error:
            is_lost = getattr(error, "code", None) != types.METHOD_NOT_FOUND
            if is_lost and self._client.done() and self._client.result() is client:
                await self.close()
        return await self.client()

    async def _keep(self, ready: "asyncio.Future[Client | None]") -> None:
        """The SDK's client must be closed by the task that opened it."""
        try:
            async with AsyncExitStack() as stack, asyncio.timeout(START_SECONDS) as starting:
                client = await self._open(stack)
                while True:
                    self._is_stale.clear()
                    await self._on_listing(await _all_tools(client))
                    if not ready.done():
                        starting.reschedule(None)
                        self.problem = ""
                        ready.set_result(client)
                    await self._is_stale.wait()
        except Exception as error:  # noqa: BLE001 - whatever a plugin does, it ends here
            self.problem = self._explain(error)
        finally:
            if not ready.done():
                ready.set_result(None)

    async def _open(self, stack: AsyncExitStack) -> Client:
        config = self.config
        if bool(config.command) == bool(config.url):
            raise HermaError(f"Give plugins.{self.name} either a `command` or a `url`")
        if config.args == ARGS_ELSEWHERE:
            raise HermaError("Its `args` held a key and are not in secrets.toml. Remove the plugin, and add it again")
        if config.url and config.transport == "sse":
            transport = sse_client(
                config.url, config.headers, sse_read_timeout=CALL_SECONDS, max_sse_event_size=MAX_EVENT_BYTES
            )
        elif config.url:
            http = httpx2.AsyncClient(headers=config.headers, timeout=httpx2.Timeout(30, read=CALL_SECONDS))
            http.event_hooks["response"].append(_refuse_if_locked_out)
            transport = streamable_http_client(
                config.url, http_client=await stack.enter_async_context(http), max_sse_event_size=MAX_EVENT_BYTES
            )
        else:
            env = passed_environment()
            command = StdioServerParameters(
                command=os.path.expanduser(config.command),
                args=config.args,
                env=env | {"PATH": trusted_first(env.get("PATH", ""))} | config.env,
                cwd=os.path.expanduser(config.cwd or "~"),
                encoding_error_handler="replace",
            )
            self._log.unlink(missing_ok=True)
            transport = stdio_client(command, stack.enter_context(self._log.open("a")))
        client = Client(transport, cache=None, validate_tool_results=False, message_handler=self._on_message)
        return await stack.enter_async_context(client)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._is_stale.set()

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = f"no answer came in {START_SECONDS} s" if isinstance(error, TimeoutError) else str(error) or repr(error)
        said = self._log.read_bytes()[-400:].decode(errors="replace") if self._log.exists() else ""
        return " ".join(f"{cause.rstrip('.')}. {said and 'Its last words: '}{said}".split())


async def _refuse_if_locked_out(response: httpx2.Response) -> None:
    if response.status_code in (401, 403) and response.request.method == "POST":
        raise HermaError(f"It answers {response.status_code}, so it wants a key in `headers`")


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        if len(tools := tools + page.tools) > MAX_TOOLS:
            raise HermaError(f"It offers over {MAX_TOOLS:,} tools, which is the limit")
        if not (page.tools and (cursor := page.next_cursor)):
            return tools
