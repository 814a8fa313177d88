"""Tools from other MCP servers and from Python packages. None of them can break the rest."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcp import types

from herma import HermaError
from herma.server.config import leaves, validate
from herma.server.config.plugins import PluginConfig
from herma.server.feature import Feature
from herma.server.site import Site
from herma.tools.backends.base import digest
from herma.tools.tool import Call, Tool, unlisted

if TYPE_CHECKING:
    from herma.server.plugins.connection import Connection

Result = dict[str, Any]


class Plugins(Feature):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._connections: dict[str, Connection] = {}
        self._tools: dict[str, list[Tool]] = {}
        self._packages: list[Result] = []
        self._changing = asyncio.Lock()

    def tools(self) -> list[Tool]:
        return unlisted("local", self.plugin_add, self.plugin_list, self.plugin_remove)

    def from_packages(self, taken: Sequence[Tool]) -> list[Tool]:
        found: list[Tool] = []
        for entry in entry_points(group="herma.tools"):
            self._packages.append(about := {"name": entry.name, "from": entry.value, "tools": [], "problem": ""})
            try:
                tools = [replace(tool, is_rare=True) for tool in entry.load()]
                if twice := {tool.name for tool in tools} & {tool.name for tool in (*taken, *found)}:
                    raise HermaError(f"There is a tool {min(twice)} already.")
            except Exception as error:  # noqa: BLE001 - `herma plugin list` shows it
                about["problem"] = f"{type(error).__name__}: {error}"
            else:
                about["tools"] = [tool.name for tool in tools]
                found += tools
        return found

    async def sync(self) -> None:
        """Follow the config. A plugin whose tools are known starts only when one is called."""
        async with self._changing:
            wanted = self._settings.last_valid().plugins
            for name, connection in list(self._connections.items()):
                connection.bound_log()
                if connection.config != wanted.get(name):
                    del self._connections[name]
                    if name not in wanted:
                        self._offer(name, [])
                    await connection.close()
            for name in wanted.keys() - self._connections.keys():
                connection = self._connections[name] = self._connect(name, wanted[name])
                known = "SELECT tools, settings FROM plugin_tools WHERE plugin = ?"
                try:
                    rows = await self._store.database.rows(known, name)
                except HermaError as error:  # a damaged database
                    connection.problem = str(error)
                    continue
                if rows:  # also under other settings, so that a call waits for the start, or hears why it failed
                    self._offer(name, list(map(types.Tool.model_validate, json.loads(rows[0][0]))))
                if not rows or rows[0][1] != digest(wanted[name]):
                    connection.start()

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def plugin_add(self, call: Call, name: str, settings: str) -> Result:
        """Save a plugin, if it starts. `settings` is its table as JSON."""
        from herma.server.config_edit import change_settings
        from herma.server.plugins.mounting import prefix_of

        table = json.loads(settings)
        config = validate({"plugins": {name: table}}, "Nothing was added").plugins[name]
        self._settings.note_secrets({"plugins": {name: table}})
        if prefix_of(name) in map(prefix_of, self._settings.current().plugins):
            raise HermaError(f"There is a plugin {name} already. First run `herma plugin remove {name}`.")
        connection = self._connect(name, config)
        try:
            await connection.client()
        finally:
            await connection.close()
        await asyncio.to_thread(change_settings, self._settings.home, dict(leaves(table, ("plugins", name))))
        await self.sync()
        return {"tools": [tool.name for tool in self._tools.get(name, ())]}

    async def plugin_list(self, call: Call, check: bool = False) -> Result:
        """The plugins and their tools. With `check`, each is started first."""
        await self.sync()
        connections = sorted(self._connections.items())
        if check:
            await asyncio.gather(*(each.client() for _, each in connections), return_exceptions=True)
        servers = [
            {
                "name": name,
                "from": urlsplit(each.config.url).hostname if each.config.url else each.config.command,
                "tools": [tool.name for tool in self._tools.get(name, ())],
                "problem": self._store.mask(each.problem),
            }
            for name, each in connections
        ]
        return {"plugins": servers + self._packages}

    async def plugin_remove(self, call: Call, name: str) -> Result:
        """Stop a plugin, and drop its settings and rules."""
        from herma.server.config_edit import change_settings
        from herma.server.plugins.mounting import place_of

        if name not in self._settings.current().plugins:
            raise HermaError(f"There is no plugin {name!r}. `herma plugin list` lists them.")
        await asyncio.to_thread(change_settings, self._settings.home, {("plugins", name): None})
        await self.sync()
        await call.store.rules.remove(rule for rule in call.store.rules.ids if rule.backend == place_of(name))
        await call.store.database.execute("DELETE FROM plugin_tools WHERE plugin = ?", name)
        return {}

    def _connect(self, name: str, config: PluginConfig) -> "Connection":
        from herma.server.plugins.connection import Connection

        log = self._settings.home.logs / f"plugin-{name}.log"
        return Connection(name, config, log, partial(self._keep, name, config))

    async def _keep(self, name: str, config: PluginConfig, listed: list[types.Tool]) -> None:
        tools = json.dumps([tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in listed])
        await self._store.database.execute("REPLACE INTO plugin_tools VALUES (?, ?, ?)", name, digest(config), tools)
        if (connection := self._connections.get(name)) and connection.config == config:
            self._offer(name, listed)

    async def _current(self, name: str) -> "Connection":
        """A call right after an edit must not reach the process that is about to be ended."""
        await self.sync()
        if name not in self._connections:
            raise HermaError(f"The plugin {name} was removed.")
        return self._connections[name]

    def _offer(self, name: str, listed: list[types.Tool]) -> None:
        from herma.server.plugins.mounting import mount

        self._tools[name] = mount(name, partial(self._current, name), listed)
        self._site.door.mount([tool for tools in self._tools.values() for tool in tools])
