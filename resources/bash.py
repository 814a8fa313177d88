"""Parsing bash."""

import shutil
import subprocess
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Never a client's PATH, which may lead into a project. Homebrew's bash is newer than that of macOS.
_TRUSTED_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"


def mistake_in(script: str) -> str:
    """What bash itself says of the syntax, since tree-sitter errs both ways. Nothing is run."""
    if not (program := shutil.which("bash", path=_TRUSTED_PATH)):
        return ""
    done = subprocess.run([program, "-n"], input=script.encode(errors="replace"), capture_output=True, env={})
    said = done.stderr.decode(errors="replace").replace(f"{program}: ", "")
    return " ".join(said.split())[:300] if done.returncode else ""


def parse(source: bytes) -> "Node":
    from tree_sitter import Parser

    return Parser(_language()).parse(source).root_node


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
