"""Which paths a sandbox may write, must leave as they are, and cannot see."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from herma import HermaError
from herma.tools.private import RUNS_LATER, is_hermas, real

_NAMES_A_FILE = re.compile(r'(?im)^[ \t]*(?:(?:hooks)?path|(?:excludes|attributes)file|template)\s*=\s*"?([^"\n;#]+)')


@dataclass(frozen=True)
class Boundary:
    """Paths are whole. Of two that overlap, the longer one counts."""

    user_home: Path
    temp: Path
    own: list[Path]
    """The sandbox's other folders."""
    roots: list[Path]
    """The project first, and whatever else of the owner's may be written."""
    kept: list[Path]
    """Read-only inside the roots, whether or not they exist."""
    git_folders: list[Path]
    hidden: list[Path]
    shown: list[Path]
    """Readable inside what is hidden."""
    network: bool
    sockets: bool
    covered: Sequence[Path] = ()
    """Hidden only as they are now, which costs the same however much lies beside them."""
    watched: Sequence[Path] = ()
    """Those hidden paths that the host could uncover by making or replacing them, as their folder is not rebuilt."""


def check_project(project: Path, user_home: Path, herma_home: Path, hidden: Sequence[Path]) -> None:
    if is_hermas(herma_home, project) or user_home.is_relative_to(project) or project in hidden:
        raise HermaError(f'The sandbox cannot take {project} as a project. Use another folder, or backend="local".')


def shared_repository(project: Path) -> list[Path]:
    """The repository of a linked worktree. The project's own word is not enough: the repository must name it too."""
    private = real(project / _text(project / ".git").removeprefix("gitdir:").strip())
    is_named = real(private / _text(private / "gitdir").strip()) == project / ".git"
    is_outside = private.parent.name == "worktrees" and not private.is_relative_to(project)
    return [private.parent.parent] if is_named and is_outside else []


def git_folders(repository: Path) -> Iterator[Path]:
    """It, and those of its worktrees and submodules."""
    if repository.is_dir() and not repository.is_symlink():
        yield repository
        for part in ("worktrees", "modules"):
            for folder, inner, files in os.walk(repository / part):
                if "HEAD" in files and (found := Path(folder)) == real(found):
                    inner.clear()
                    yield from git_folders(found)


def kept_paths(project: Path, repositories: Sequence[Path]) -> list[Path]:
    paths = [project / name for name in RUNS_LATER.split()]
    if not (project / ".git").is_dir() and os.path.lexists(project / ".git"):
        paths.append(project / ".git")
    for folder in repositories:
        paths += [folder / name for name in ("config", "config.worktree", "commondir", "gitdir", "hooks")]
        paths += [hook for hook in folder.glob("hooks/*") if hook.is_symlink()]
        for key, value in re.findall(r'(?im)^\s*(hookspath|path|worktree)\s*=\s*"?([^"\n]+)', _text(folder / "config")):
            named = (project if key.lower() == "hookspath" else folder) / os.path.expanduser(value.strip())
            if key.lower() != "worktree":
                paths.append(named)
            elif not (named / ".git").is_dir():
                paths.append(named / ".git")
    # A link is kept, and so is what it leads to.
    both = (kept for path in paths for kept in (real(path.parent) / path.name, real(path)))
    return [path for path in dict.fromkeys(both) if not project.is_relative_to(path)]


def global_git_files(user_home: Path, env: Mapping[str, str]) -> list[Path]:
    """Without them, git would silently commit under another name, and stage what the owner ignores."""
    folder = user_home / (env.get("XDG_CONFIG_HOME") or ".config") / "git"
    found = [user_home / ".gitconfig", *(folder / name for name in ("config", "ignore", "attributes"))]
    for config in found:  # it grows
        for value in _NAMES_A_FILE.findall(_text(config)):
            named = config.parent / os.path.expanduser(value.strip())
            if (named := real(named.parent) / named.name) not in found:  # what a link includes lies beside the link
                found.append(named)
    return found


def _text(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open(errors="replace") as file:
        return file.read(2**20).replace("\0", "")
