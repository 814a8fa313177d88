"""The paths that the sandbox keeps from commands, and that the planner may not touch unasked outside it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

# In a project: what other programs act on. With a HEAD of its own, the folder could pass for a bare repository.
RUNS_LATER = """
    .envrc .husky .githooks .pre-commit-config.yaml lefthook.yml HEAD .vscode .idea .zed .devcontainer .nvim.lua .exrc
    .cursor .windsurf .claude .codex .gemini .continue .roo .kiro .opencode opencode.json .mcp.json .agents/skills
"""
# In the user's home. Unlike what `settings` finds, these are hidden even from a project that holds them.
_CREDENTIALS = """
    .ssh .gnupg .netrc .git-credentials .git-credential-cache .config/git/credentials .config/gh .config/glab-cli
    .aws .azure .config/gcloud .kube .docker .config/containers/auth.json .oci .config/doctl .config/rclone .s3cfg
    .terraform.d .vault-token .modal.toml .config/daytona .local/share/com.vercel.cli .fly .pgpass .my.cnf
    .npmrc .yarnrc.yml .pypirc .config/pypoetry/auth.toml .local/share/uv/credentials .cargo/credentials
    .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties .config/composer/auth.json
    .composer/auth.json .bundle/config .ivy2/.credentials .sbt/.credentials .m2/settings-security.xml
    .cache/huggingface/token .cache/huggingface/stored_tokens .password-store .local/share/keyrings
    .local/share/kwalletd .config/op .config/sops .pki .Xauthority .secrets .pulumi .wrangler .dbt .snowflake
    .mozilla .thunderbird .config/mozilla .config/google-chrome .config/chromium .config/BraveSoftware
    .config/microsoft-edge .var/app snap .herma .hermes .claude .claude.json .codex .gemini .cursor .config/Claude
    .config/Code .config/Cursor .config/github-copilot .local/share/opencode .config/zed .config/devin .codeium
    .continue .qwen .copilot .openclaw .kaggle .huggingface .jupyter .ipython .bashrc.d .zsh .oh-my-zsh/custom
    .bash_sessions .zsh_sessions .local/share/fish .local/share/atuin .local/state/herma
    Library/Keychains Library/Cookies Library/Safari Library/Mail Library/Messages Library/Containers
"""
_MAC_APPS = ("Google", "Firefox", "BraveSoftware", "Microsoft Edge", "Claude", "Code", "Cursor", "com.vercel.cli")
CREDENTIALS = [*_CREDENTIALS.split(), *(f"Library/Application Support/{app}" for app in _MAC_APPS)]
SERVER_HOME = "HERMA_SERVER_HOME"  # a worker sets it, since it may share a machine with its server
_NAMED_BY_VARIABLES = ("XDG_RUNTIME_DIR", "KUBECONFIG", SERVER_HOME)
_MOVED_BY_VARIABLES = {"XDG_CONFIG_HOME": ".config/", "XDG_DATA_HOME": ".local/share/", "CARGO_HOME": ".cargo/"}
# What git, toolchains, formatters and linters go by: dotfiles by their names, and entries of ~/.config.
OPEN_DOTFILES = (
    r"(git(config|ignore|attributes|message)[^/]*|-versions?|(nvm|asdf|conda|shellcheck|pylint)rc|editorconfig|flake8"
    r"|(prettier|eslint|stylelint|markdownlint)[^/]*|clang-(format|tidy)|rspec|\.(rg|fd)?ignore"
    r"|(mise|ruff|rustfmt|clippy|mypy|isort|golangci|rubocop)\.(toml|ini|cfg|ya?ml))$"
)
_OPEN_CONFIGS = """
    git jj pip uv pypoetry conda go nvm asdf yarn composer mise nix
    ruff black mypy pylintrc flake8 pycodestyle rustfmt rubocop yamllint shellcheckrc
"""
OPEN_CONFIGS = _OPEN_CONFIGS.split()


def real(path: Path | str) -> Path:
    """Unlike `resolve`, it does not fail on a loop of links."""
    return Path(os.path.realpath(path))


def is_under(path: Path, folders: Sequence[Path | str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def credentials(env: Mapping[str, str]) -> list[str]:
    user_home = str(Path.home())
    return [*(f"{user_home}/{name}" for name in CREDENTIALS), *moved_credentials(env)]


def settings(env: Mapping[str, str], in_use: Sequence[Path] = ()) -> list[str]:
    """Dotfiles and what is in ~/.config. Any may hold keys, as rc files and histories do, so no list could be whole.

    Of a folder that holds something open or `in_use`, as a repository of linked dotfiles does, it is the rest.
    """
    home = real(Path.home())
    files = [each for each in _entries(home) if each.name.startswith(".") and os.path.isfile(each)]
    is_open = {each.path: bool(re.search(OPEN_DOTFILES, each.name)) for each in files}
    for folder in {real(home / ".config"), real(home / env.get("XDG_CONFIG_HOME", ""))} - {home}:
        is_open |= {each.path: each.name in OPEN_CONFIGS for each in _entries(folder)}
    needed = [*map(real, in_use), *(real(path) for path in is_open if is_open[path])]
    settled = {str(path) for path in (home, *home.parents, *needed)}
    holding = {str(folder) for path in needed for folder in path.parents}
    entries, found = list(is_open), []
    for entry in entries:  # it grows
        if (path := os.path.realpath(entry) if os.path.islink(entry) else entry) not in settled:
            settled.add(path)
            if path in holding:
                entries += [each.path for each in _entries(Path(path))]
            else:
                found.append(path)
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def moved_credentials(env: Mapping[str, str]) -> list[str]:
    paths = [path for name in _NAMED_BY_VARIABLES for path in env.get(name, "").split(":")]
    for variable, usual in _MOVED_BY_VARIABLES.items():
        if (moved := env.get(variable)) and f"{moved.rstrip('/')}/" != f"{Path.home()}/{usual}":
            paths += [f"{moved}/{name.removeprefix(usual)}" for name in CREDENTIALS if name.startswith(usual)]
    return [path for path in paths if path.startswith("/")]


def is_hermas(home: Path, path: Path) -> bool:
    return path.is_relative_to(home) and not path.is_relative_to(home / "workspace")


def runs_later(inside_project: Path) -> bool:
    return _passes(str(inside_project), [".git", ".agents", *RUNS_LATER.split()])


def may_hold_keys(home: Path, project: Path, *paths: Path) -> bool:
    named = credentials(os.environ)
    private = ["/proc", *named, *(os.path.realpath(path) for path in named if os.access(path, os.F_OK))]
    # A project may itself lie in such a folder, as Herma's workspace does.
    open_to_it = [project] if is_under(project, private) else []
    if any(is_hermas(home, path) or (is_under(path, private) and not is_under(path, open_to_it)) for path in paths):
        return True
    elsewhere = [path for path in paths if not path.is_relative_to(project)]
    found = settings(os.environ) if elsewhere else []
    return any(is_under(path, found) for path in elsewhere)


def may_reach_keys(home: Path, project: Path, words: Sequence[str]) -> bool:
    """Whether a command's words could lead to Herma's home or to credentials, whichever folder the shell is in."""
    pieces = {piece for word in words for piece in (word, *re.split(r"[=:,@\s]", re.sub(r"^-\w", "", word))) if piece}
    if _passes("//".join(pieces), ["..", *CREDENTIALS]) or any(re.match(r"~[^/]", piece) for piece in pieces):
        return True
    paths = [real(project / os.path.expanduser(piece)) for piece in pieces]
    # An earlier command may have left the shell in the user's home.
    at_home = (Path.home() / piece for piece in pieces if re.match(r"(\./+)*\.[^/]", piece))
    paths += map(real, filter(os.path.exists, at_home))
    above = (home, Path.home() / ".config")
    return may_hold_keys(home, project, *paths) or any(each.is_relative_to(path) for each in above for path in paths)


def _passes(path: str, names: Sequence[str]) -> bool:
    """Some disks ignore case."""
    steps = f"/{path.lower()}/"
    return any(f"/{name.lower()}/" in steps for name in names)
