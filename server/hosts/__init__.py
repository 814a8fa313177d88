"""The editors and agents that can use Herma, and their settings files."""

import os

from herma import HermaError
from herma.server.hosts.file import NAME
from herma.server.hosts.table import Host


def state_of(host: Host) -> tuple[str, str]:
    """Whether it has Herma's entry (yes, no, broken or unknown), and its file or what is wrong."""
    state = "unknown"
    try:
        if NAME not in (file := host.file()).text:
            return "no", str(file.path)
        state = "broken"
        entry = file.entry
    except HermaError as error:
        return state, str(error)
    command, args = (entry or {}).get("command"), (entry or {}).get("args")
    if command == "wsl.exe" and isinstance(args, list) and "--exec" in args[:-1]:
        command = args[args.index("--exec") + 1]
    if isinstance(command, str) and os.path.isabs(command) and not os.path.exists(command):
        return "broken", f"{file.path}: its command, {command}, no longer exists"
    return "no" if entry is None else "yes", str(file.path)
