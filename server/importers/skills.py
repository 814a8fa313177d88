"""Skills from elsewhere: a folder, an archive or a git repository."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from herma import HermaError
from herma.skills import folder
from herma.skills.document import slug
from herma.skills.folder import Files
from herma.skills.shelf import Shelf

MAX_UNPACKED_BYTES, MAX_MEMBERS = 2**28, 20_000
CLONE_SECONDS = 300
_HIDDEN_PLACES = (".agents/skills", ".claude/skills", "skills/.curated", "skills/.experimental", "skills/.system")
_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+")
_PAGE_OF_A_FOLDER = re.compile(r"(https://github\.com/[^/]+/[^/]+)/(?:tree|blob)/([^/]+)/?(.*?)(?:/?SKILL\.md)?")


def fetch(source: str, scratch: Path) -> Path:
    """The folder that holds the source's skills."""
    if _GIT_URL.fullmatch(source):
        return _clone(source, scratch)
    if not (path := Path(source).expanduser().absolute()).exists():
        raise HermaError(f"There is no {source}. Name a folder, a zip or tar file, or a git URL.")
    if path.is_dir() or path.name.lower() == folder.MAIN.lower():
        return path if path.is_dir() else path.parent
    try:
        _unpack(path, scratch := scratch / (slug(path.name.partition(".")[0]) or "skill"))
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        raise HermaError(f"Cannot unpack {source} as a zip or tar file: {str(error).splitlines()[0]}") from error
    return scratch


def skills_in(root: Path, only: Sequence[str] = ()) -> dict[str, Files]:
    """As the validator wants them. A broken one is reported, and the rest are kept."""
    found: dict[str, Files] = {}
    only = list(map(slug, only))
    shelves = [Shelf(root / place, "listed") for place in ("", *_HIDDEN_PLACES)]
    for skill in (skill for shelf in shelves for skill in shelf.skills().values()):
        try:
            if skill.status == "broken":
                raise HermaError(skill.reason)
            if (not only or skill.name in only) and skill.name not in found:
                files = found[skill.name] = folder.conforming(skill.folder)
                for link in (path.relative_to(skill.folder) for path in skill.folder.rglob("*") if path.is_symlink()):
                    if link.as_posix() not in files and set(link.parts).isdisjoint(folder.LITTER):
                        print(f"{skill.name} comes without {str(link)!r}, which is a link.", file=sys.stderr)
        except HermaError as error:
            print(f"Skipped {skill.name}: {error}", file=sys.stderr)
    for gap in (gap for shelf in shelves for gap in shelf.gaps):
        print(gap, file=sys.stderr)
    if missing := [name for name in only if name not in found]:
        raise HermaError(f"The source has no skill {missing[0]!r} that can be read.")
    return found


def _unpack(path: Path, into: Path) -> None:
    def require_small(sizes: list[int]) -> None:
        if len(sizes) > MAX_MEMBERS or sum(sizes) > MAX_UNPACKED_BYTES:
            raise HermaError(
                f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB or {MAX_MEMBERS:,} files, the limit."
            )

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_small([member.file_size for member in archive.infolist()])
            for member in archive.infolist():
                member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
                made = archive.extract(member, into)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(made, 0o700)
        return
    with tarfile.open(path) as tar:
        sizes = []
        for entry in tar:
            sizes.append(entry.size)
            require_small(sizes)
            tar.extract(entry, into, filter="data")


def _clone(url: str, into: Path) -> Path:
    branch = inner = ""
    if page := _PAGE_OF_A_FOLDER.fullmatch(url):
        url, branch, inner = page.groups()
    into /= slug(url.rstrip("/").rpartition("/")[2].removesuffix(".git")) or "skill"
    command = ["git", "clone", "-q", "--depth=1", *[f"--branch={branch}"] * bool(branch), "--", url, str(into)]
    try:
        env = os.environ | {"GIT_TERMINAL_PROMPT": str(int(os.isatty(0)))}
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=env, timeout=CLONE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HermaError(f"Cannot run git: {error}") from error
    if done.returncode:
        raise HermaError(f"Cannot clone it: {' '.join(done.stderr.split())}")
    return into / inner
