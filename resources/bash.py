"""Parsing bash."""

from functools import cache
from typing import TYPE_CHECKING

from herma.resources import programs

if TYPE_CHECKING:
    from tree_sitter import Language, Node


def mistake_in(script: str) -> str:
    """What bash itself says of the syntax, since tree-sitter errs both ways. Nothing is run."""
    return programs.complaint(["bash", "--norc", "-n"], script)


def parse(source: bytes) -> "Node":
    from tree_sitter import Parser

    return Parser(_language()).parse(source).root_node


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
