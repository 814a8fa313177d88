"""The XML parts of an Office or OpenDocument file, read without namespaces, which differ between editions."""

import posixpath
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

Element = Any

_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True)


def main_part(package: ZipFile) -> tuple[str, str]:
    """The name of its root, which tells the format, and its path."""
    path = dict(related(package, "").values()).get("officeDocument", "")
    if not path or path.endswith(".bin"):  # an .xlsb
        return path and "workbook", path
    with package.open(path) as part:
        return name_of(next(etree.iterparse(part, ("start",), resolve_entities=False))[1]), path


def root_of(package: ZipFile, path: str) -> Element:
    with package.open(path) as part:
        return etree.parse(part, _PARSER).getroot()


def related(package: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """By id, the kind and the path or address of all that a part refers to."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in package.NameToInfo:
        return {}
    found = {}
    for link in root_of(package, listing):
        target = link.get("Target", "")
        if link.get("TargetMode") != "External":
            target = posixpath.normpath(posixpath.join(folder, unquote(target))).lstrip("/")
        found[link.get("Id")] = link.get("Type").rpartition("/")[2], target
    return found


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element, name: str) -> str:
    return str(next((text for key, text in element.items() if key.endswith(f"}}{name}")), ""))


def value(element: Element, path: str) -> str:
    found = element.find("{*}" + path.replace("/", "/{*}"))
    return "" if found is None else attribute(found, "val")


def by(root: Element, name: str, key: str) -> dict[str, Element]:
    return {} if root is None else {attribute(element, key): element for element in root.iter(f"{{*}}{name}")}
