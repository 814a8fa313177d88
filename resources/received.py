"""Putting a file from outside, a download or one from a chat, into a project."""

import itertools
import os
import re
import shutil
import unicodedata
from pathlib import Path
from typing import BinaryIO

from herma.resources import posix

NAME_BYTES = 100


def safe_name(name: str) -> str:
    """With no folder, nothing hidden, and nothing that a shell would act on."""
    base = unicodedata.normalize("NFC", re.split(r"[/\\]", name)[-1])
    plain = "".join(each if each in ".-" or unicodedata.category(each)[0] in "LMN" else "_" for each in base)
    stem, dot, suffix = re.sub("_+", "_", plain).strip("._-").rpartition(".")
    if not dot:
        stem, suffix = suffix, ""
    return f"{stem.encode()[:NAME_BYTES].decode(errors='ignore') or 'file'}{dot}{suffix[:12]}"


def save_new(source: BinaryIO, folder: Path, name: str) -> Path:
    """It replaces nothing, and follows no link that a sandboxed command has left there."""
    folder.mkdir(exist_ok=True)
    handle = os.open(folder, os.O_RDONLY | posix.ONLY_A_FOLDER)
    stem, dot, endings = name.partition(".")
    try:
        for number in itertools.count(2):
            try:
                created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=handle)
                break
            except FileExistsError:
                name = f"{stem}-{number}{dot}{endings}"
        try:
            with open(created, "wb") as target:
                shutil.copyfileobj(source, target)
        except OSError:
            os.unlink(name, dir_fd=handle)
            raise
    finally:
        os.close(handle)
    return folder / name
