"""Whether a command may print strangers' text from the network."""

import re
from collections.abc import Iterator

from herma.resources import bash
from herma.tools.execution.commands import Command
from herma.tools.prefixes import MAX_CHARACTERS

# Where a program's name stands: at the start of a command, or after what only passes it on.
_AS_PROGRAM = (
    r"""(?:^|[;&|(`{\n]|\s-l?c\s+["'])[ \t]*+"""
    r"(?:(?:if|then|do|else|while|!|sudo|time|timeout|xargs|env|exec|uv run"
    r"|-[\w-]++|\d++\w?|\w++=[^\s;&|(`{]*+)[ \t]++){0,6}"
    r"(?:[\w./-]*/)?"
)
_FETCHER = re.compile(rf"{_AS_PROGRAM}(curl|wget|gh|glab|lynx|w3m|xh|aria2c|yt-dlp)[ \t]([^;|\n]*+)")
_INTERPRETER = re.compile(rf"{_AS_PROGRAM}(python[\d.]*|node|deno|bun)[ \t](?!-m (pip|venv|pytest|unittest)\b)")
_FETCHING_CALL = re.compile(r"\b(urlopen|fetch|(requests|httpx)\.(get|post))(?=\()")
# What fetches only code and packages, and what stands around that and fetches nothing.
_QUIET = re.compile(
    r"(?:(?:env|sudo|time|timeout \S+) )?(?:[\w./-]*/)?"
    r"(?:git|(?:python[\d.]* -m )?(?:pip3?|venv)|apt|apt-get|yarn$|(?:source|\.) \S*activate"
    r"|(?:uv|poetry|pdm|pipx|conda|npm|pnpm|yarn|bun|cargo|go|gem|bundle|composer|brew)"
    r" (?:add|ci|fetch|get|i|install|lock|mod|pip|sync|update|venv)"
    r"|cd|pwd|ls|cat|head|tail|grep|wc|echo|printf|true|set|sleep|mkdir|rm|cp|mv)(?: |$)"
)
_LOOPBACK = r"(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?![\w.@-])"
_ADDRESS = re.compile(r"""[ =]["']?https?://""")


def what_fetches(command: Command, python: str = "") -> str:
    """`python` is the code, if the command only runs that. This machine's own servers do not count."""
    if not command.machine.backend.has_network(command.wish):
        return ""
    text = (python or command.text).replace("\\\n", " ")
    for program, arguments in _FETCHER.findall(text):
        if program in ("gh", "glab") or not _is_for_this_machine(arguments):
            return str(program)
    is_script = python or _INTERPRETER.search(text)
    if is_script and not _is_for_this_machine(text) and (call := _FETCHING_CALL.search(text)):
        return call[0]
    is_unread = bool(python) or len(text) > MAX_CHARACTERS
    if command.wish.network:
        may_fetch = is_unread or any(_unknown_commands(text))
    else:  # on a backend that always has it, or every test run would count
        may_fetch = not is_unread and "://" in text and any(map(_ADDRESS.search, _unknown_commands(text)))
    return "a command with the network" if may_fetch else ""


def _unknown_commands(line: str) -> Iterator[str]:
    waiting = [root := bash.parse(line.encode(errors="replace"))]
    while waiting:
        waiting += (node := waiting.pop()).children
        if node.type == "command":
            words = (each.text or b"" for each in node.children if each.type != "variable_assignment")
            if not (_QUIET.match(simple := b" ".join(words).decode()) or _is_for_this_machine(simple)):
                yield simple
    if root.has_error:
        yield line


def _is_for_this_machine(text: str) -> bool:
    return bool(re.search(rf"(^|\s|://){_LOOPBACK}", text)) and not re.search(rf"://(?!{_LOOPBACK})", text)
