"""Where Herma looks for the programs that it runs itself, outside any sandbox.

A client's PATH may lead into a project, as into .venv/bin, where a sandboxed command can leave a program of any name.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence

from herma.resources import posix

# Homebrew's come first, since its bash is newer than that of macOS.
SYSTEM_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/run/current-system/sw/bin"
_INSTALLED = """
    /snap/bin /opt/local/bin /home/linuxbrew/.linuxbrew /Applications ~/bin ~/.local/bin ~/.nix-profile ~/.docker/bin
    ~/.rd/bin ~/.cargo/bin ~/go/bin ~/google-cloud-sdk ~/.nvm ~/.config/nvm ~/.volta ~/.bun/bin ~/.pyenv ~/.asdf
    ~/.local/share/mise ~/.local/state/fnm_multishells ~/miniconda3 ~/miniforge3 ~/anaconda3 ~/micromamba
"""


def trusted(path: str) -> str:
    """Its folders that installers use or that this user cannot write, and then the system's."""
    installed = tuple(f"{os.path.expanduser(folder)}/" for folder in (*_INSTALLED.split(), *SYSTEM_PATH.split(":")))

    def is_trusted(folder: str) -> bool:
        is_anothers = os.path.isdir(folder) and os.stat(folder).st_uid != posix.user_id()
        return f"{folder}/".startswith(installed) or (is_anothers and not os.access(folder, os.W_OK))

    folders = filter(is_trusted, map(os.path.normpath, filter(os.path.isabs, path.split(":"))))
    return ":".join(dict.fromkeys([*folders, *SYSTEM_PATH.split(":")]))


def trusted_first(path: str) -> str:
    """For a command that the owner wrote, which may be of a program that lies nowhere else."""
    return ":".join(dict.fromkeys([*trusted(path).split(":"), *filter(os.path.isabs, path.split(":"))]))


def complaint(parser: Sequence[str], script: str) -> str:
    """What a program that only parses has against a script. Nothing, if it is not installed."""
    env = {"PATH": trusted(os.environ.get("PATH", "")), "HOME": os.path.expanduser("~")}
    if not (script.strip() and shutil.which(parser[0], path=env["PATH"])):
        return ""
    data = script.encode(errors="replace")
    done = subprocess.run(parser, input=data, capture_output=True, timeout=20, cwd="/", env=env)
    said = done.stderr.decode(errors="replace").replace(f"{parser[0]}: ", "")
    return " ".join(said.split())[:300] if done.returncode else ""
