"""From the JSON that a server's README gives, or an editor's settings hold, to Herma's tables."""

import os
import re
import shlex
import shutil
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from herma import HermaError
from herma.resources.programs import trusted_first
from herma.server.hosts import jsonc

Table = dict[str, Any]
_WRAPPERS = ("mcp", "mcpServers", "servers", "context_servers", "mcp_servers")
_ADDRESSES = ("url", "serverUrl", "httpUrl")
_TOOL_LIMITS = re.compile(r"(?i)((in|ex)clude|(en|dis)abled|allowed|blocked)?_?tools")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]{1,200}?)(?::-([^{}]*))?\}|(?:^|(?<=^Bearer ))\$([A-Z_][A-Z0-9_]*)$")
MAX_CHARACTERS = 10_000_000


class _Entry(BaseModel, coerce_numbers_to_str=True):
    url: str = Field("", validation_alias=AliasChoices(*_ADDRESSES))
    type: str = Field("", validation_alias=AliasChoices("type", "transport"))
    headers: dict[str, str] = {}
    command: str | list[str] = Field("", max_length=10_000)
    args: list[str] = []
    env: dict[str, str] = Field({}, validation_alias=AliasChoices("env", "environment"))
    env_file: str = Field("", validation_alias="envFile")
    cwd: str = "."


def servers_in(text: str, name: str = "") -> dict[str, Table]:
    """`name` is for JSON that holds one server's entry alone."""
    if len(text) > MAX_CHARACTERS:
        raise HermaError(f"That is over the limit of {MAX_CHARACTERS:,} characters. Give only the servers' part.")
    # Copied from a web page, it may come with its fence, and be indented with no-break spaces.
    text = re.sub(r"(?m)^[ \t\xa0]*+(```\w*)?", "", text).strip()
    try:
        found = jsonc.load(f"{{{text}}}" if text.startswith('"') else text)
    except (ValueError, RecursionError) as error:
        hint = ' It needs straight "quotes".' * bool(re.search("[“”]", text))
        raise HermaError(f"That is not valid JSON: {error}.{hint}") from None
    for wrapper in _WRAPPERS:
        if isinstance(found, dict) and isinstance(found.get(wrapper), dict) and not _is_entry(found[wrapper]):
            found = found[wrapper]
    if _is_entry(found):
        if not name:
            raise HermaError("That JSON names no server. Put a name before it: `herma plugin add NAME JSON`.")
        return {name: found}
    entries = {key: each for key, each in found.items() if isinstance(each, dict)} if isinstance(found, dict) else {}
    if not any(map(_is_entry, entries.values())):
        raise HermaError('That JSON has no server. Write it like {"mcpServers": {"time": {"command": "uvx", ...}}}.')
    if name and len(entries) > 1 and name not in entries:
        raise HermaError(f"That JSON has no server {name!r}, only: {', '.join(entries)}.")
    return {name: entries.get(name) or next(iter(entries.values()))} if name else entries


def table_of(entry: Table) -> Table:
    """It must start the same from any client's daemon, so it takes this folder and PATH along."""
    for key, tools in entry.items():
        if _TOOL_LIMITS.fullmatch(key) and tools != ["*"] and (tools or not re.match("ex|dis|blocked", key)):
            raise HermaError(
                f"`{key}` would be ignored: a plugin lends all its tools. To accept that, take `{key}` out."
            )
    try:
        given = _Entry.model_validate(_filled_in(entry))
        words = given.command
        if isinstance(words, str):
            words = [words] if given.args or shutil.which(os.path.expanduser(words)) else shlex.split(words)
    except ValidationError as error:
        raise HermaError("`{loc[0]}`: {msg}.".format_map(error.errors()[0])) from None
    except (ValueError, RecursionError) as error:
        raise HermaError(f"It cannot be read: {error}.") from None
    if given.url:
        is_sse = given.type == "sse" or given.url.partition("?")[0].endswith("/sse")
        return {"url": given.url, "headers": given.headers} | ({"transport": "sse"} if is_sse else {})
    if not (words and words[0]):
        raise HermaError("It has no `command` and no `url`.")
    if given.env_file:
        raise HermaError("`envFile` is not read. Write its variables into `env`.")
    env, folder = {"PATH": _path_for(words[0])} | given.env, os.path.abspath(os.path.expanduser(given.cwd))
    return {"command": words[0], "args": words[1:] + given.args, "cwd": folder, "env": env}


def _path_for(program: str) -> str:
    """It finds the program that the owner means now, and not one that a sandbox leaves in a project later."""
    path, meant = trusted_first(os.environ.get("PATH", "")), shutil.which(program)
    return (
        f"{os.path.dirname(os.path.abspath(meant))}:{path}"
        if meant and meant != shutil.which(program, path=path)
        else path
    )


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", *_ADDRESSES))


def _filled_in(value: Any) -> Any:
    """With its variables' values, without nulls, and with `true` and `false` as text."""

    def lookup(found: re.Match[str]) -> str:
        known = {"workspaceFolder": os.getcwd(), "userHome": os.path.expanduser("~"), **os.environ}
        if (text := known.get(found[1] or found[3], found[2])) is None:
            raise HermaError(f"{found[0]} has no value here. Write the value in its place.")
        return text

    if isinstance(value, dict):
        return {key: _filled_in(each) for key, each in value.items() if each is not None}
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return list(map(_filled_in, value))
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value
