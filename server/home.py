"""Where Herma keeps its files, and which variables it passes on. Standard library only."""

import os
from pathlib import Path

from herma import HermaError

# An allowlist, because no pattern recognises every secret.
_PASSED_NAMES = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TMPDIR SSH_AUTH_SOCK DISPLAY WAYLAND_DISPLAY
    DBUS_SESSION_BUS_ADDRESS DOCKER_HOST KUBECONFIG VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT NVM_DIR JAVA_HOME
    GOPATH GOROOT CARGO_HOME RUSTUP_HOME WSL_DISTRO_NAME WSL_INTEROP HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
"""
_PASSED_PREFIXES = ("LC_", "XDG_")
COMMANDS_PATH = "HERMA_COMMANDS_PATH"  # the PATH that a daemon was started with, before it narrowed its own


def passed_environment() -> dict[str, str]:
    """The variables of this process that commands need and that hold no key."""
    names = set(_PASSED_NAMES.split())
    passed = {
        name: os.environ[name] for name in os.environ if name.upper() in names or name.startswith(_PASSED_PREFIXES)
    }
    return passed | ({"PATH": os.environ[COMMANDS_PATH]} if os.environ.get(COMMANDS_PATH) else {})


def own_environment() -> dict[str, str]:
    """For Herma's own processes: also what Python and the Hugging Face cache go by."""
    wanted = [
        name for name in os.environ if name == "PATH" or (name.startswith(("PYTHON", "HF_")) and "TOKEN" not in name)
    ]
    return passed_environment() | {name: os.environ[name] for name in wanted}


class Home:
    def __init__(self) -> None:
        self.path = Path(os.environ.get("HERMA_HOME") or "~/.herma").expanduser().resolve()
        self.config = self.path / "config.toml"
        self.secrets = self.path / "secrets.toml"
        self.database = self.path / "herma.db"
        self.logs = self.path / "logs"
        self.workspace = self.path / "workspace"
        self.socket = self.path / "herma.sock"
        self.lock = self.path / "daemon.lock"
        self.gateway_lock = self.path / "gateway.lock"

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
            self.logs.mkdir(exist_ok=True)
        except OSError as error:
            raise HermaError(
                f"Cannot use {self.path} as Herma's home: {error.strerror}. Set HERMA_HOME to a folder you can write."
            ) from error

    def project_for(self, folder: str | None) -> Path:
        """A client's folder is its project, unless that would take in the user's whole home."""
        if folder and not Path.home().resolve().is_relative_to(folder) and Path(folder) != self.path:
            return Path(folder)
        self.workspace.mkdir(exist_ok=True)
        return self.workspace
