"""`herma connect`, through the installed command."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from herma.server.hosts import jsonc
from herma.server.hosts.table import find_host
from support.herma import COMMAND, use

URL = "https://herma.example:8747/mcp"
REMOTE = ("--url", "https://herma.example:8747", "--token", "secret")
BEARER = {"Authorization": "Bearer secret"}
HOSTS = {  # the file on Linux, its section, what a local entry adds, and the remote entry
    "claude-code": (".claude.json", "mcpServers", {"type": "stdio"}, {"type": "http", "url": URL, "headers": BEARER}),
    "claude-desktop": (
        ".config/Claude/claude_desktop_config.json",
        "mcpServers",
        {},
        {"command": COMMAND, "args": ["mcp", "--url", URL], "env": {"HERMA_TOKEN": "secret"}},
    ),
    "cursor": (".cursor/mcp.json", "mcpServers", {}, {"url": URL, "headers": BEARER}),
    "vscode": (
        ".config/Code/User/mcp.json",
        "servers",
        {"type": "stdio"},
        {"type": "http", "url": URL, "headers": BEARER},
    ),
    "zed": (".config/zed/settings.json", "context_servers", {}, {"url": URL, "headers": BEARER}),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers", {}, {"serverUrl": URL, "headers": BEARER}),
    "codex": (
        ".codex/config.toml",
        "mcp_servers",
        {"required": True},
        {"url": URL, "http_headers": BEARER, "required": True},
    ),
    "gemini": (
        ".gemini/settings.json",
        "mcpServers",
        {"type": "stdio"},
        {"type": "http", "url": URL, "headers": BEARER},
    ),
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these are the paths on Linux")


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else jsonc.load)(path.read_text("utf-8-sig"))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.fixture
def cursor(fresh):
    return fresh.user_home / ".cursor/mcp.json"


@pytest.fixture
def scratch_environment(fresh, monkeypatch):
    monkeypatch.setattr("os.environ", dict(fresh.env))


@on_linux
@pytest.mark.parametrize("host", HOSTS)
def test_each_host_gets_its_own_entry_in_its_own_file(fresh, host):
    name, section, extra, remote = HOSTS[host]
    path = fresh.user_home / name
    local = {"command": COMMAND, "args": ["mcp"], "env": {"HERMA_HOME": str(fresh.home)}} | extra
    fresh.run("connect", host, *REMOTE)
    assert read(path) == {section: {"herma": remote}}
    assert path.stat().st_mode & 0o777 == 0o600
    assert str(path) in fresh.run("connect", host).stdout
    assert read(path) == {section: {"herma": local}}
    fresh.run("connect", host, "--remove")
    assert "herma" not in path.read_text()


@on_linux
@pytest.mark.parametrize(
    ("host", "variable", "name"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "config.toml"),
        ("Gemini CLI", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("zed", "XDG_CONFIG_HOME", "zed/settings.json"),
        ("vs-code", "VSCODE_PORTABLE", "user-data/User/mcp.json"),
    ],
)
def test_a_hosts_own_variable_moves_the_file(fresh, tmp_path, host, variable, name):
    fresh.run("connect", host, env={variable: str(tmp_path / "moved")})
    assert COMMAND in (tmp_path / "moved" / name).read_text()
    assert not list(fresh.user_home.iterdir())


def test_windsurf_under_its_new_name_has_a_new_file(fresh):
    path = write(fresh.user_home / ".config/devin/mcp_config.json", "")
    fresh.run("connect", "windsurf")
    assert read(path)["mcpServers"]["herma"]["command"] == COMMAND


def test_the_files_on_macos(fresh, scratch_environment, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        paths = [find_host(name).file().path for name in ("claude-desktop", "vscode", "zed")]
    assert [str(path.relative_to(fresh.user_home)) for path in paths] == [
        "Library/Application Support/Claude/claude_desktop_config.json",
        "Library/Application Support/Code/User/mcp.json",
        ".config/zed/settings.json",
    ]


def test_the_rest_of_the_file_keeps_every_byte(fresh, cursor):
    text = '\ufeff// Đà Nẵng\r\n{\r\n\t"mcpServers": {\r\n\t\t"other": {"url": "http://x/*"}, // mine\r\n\t},\r\n}'
    write(cursor, text)
    fresh.run("connect", "cursor", env={"HERMA_HOME": ""})
    entry = f'\t\t"herma": {{\n\t\t\t"command": "{COMMAND}",\n\t\t\t"args": [\n\t\t\t\t"mcp"\n\t\t\t]\n\t\t}},\n'
    assert cursor.read_bytes().decode() == text.replace("mine\r\n", "mine\r\n" + entry.replace("\n", "\r\n"))
    inode = cursor.stat().st_ino
    assert "already" in fresh.run("connect", "cursor", env={"HERMA_HOME": ""}).stdout
    assert cursor.stat().st_ino == inode
    fresh.run("connect", "cursor", "--remove")
    assert cursor.read_bytes().decode() == text


def test_the_users_additions_to_the_entry_stay(fresh, cursor):
    entry = '{"command": "/old", /* why */ "args": ["mcp"], "url": null, "timeout": 5, "env": {"A": "b"}}'
    write(cursor, f'{{"mcpServers": {{"herma": {entry}}}}}')
    fresh.run("connect", "cursor")
    env = {"A": "b", "HERMA_HOME": str(fresh.home)}
    assert read(cursor)["mcpServers"]["herma"] == {"command": COMMAND, "args": ["mcp"], "timeout": 5, "env": env}
    fresh.run("connect", "cursor", *REMOTE)
    assert read(cursor)["mcpServers"]["herma"] == {"url": URL, "headers": BEARER, "timeout": 5, "env": {"A": "b"}}
    assert "/* why */" in cursor.read_text()


def test_codex_is_never_left_with_an_entry_that_stops_it(fresh):
    path = write(fresh.user_home / ".codex/config.toml", '[mcp_servers.herma]\nrequired = false\ncwd = "/srv"\n')
    fresh.run("connect", "codex")
    assert read(path)["mcp_servers"]["herma"]["required"] is False
    assert "`cwd` beside `url`" in fresh.fail("connect", "codex", *REMOTE)
    assert "secret" not in path.read_text()


def test_a_link_is_followed_and_the_mode_kept_until_there_is_a_token(fresh, cursor, tmp_path):
    real = write(tmp_path / "dotfiles/mcp.json", "{}")
    real.chmod(0o644)
    cursor.parent.mkdir()
    cursor.symlink_to(real)
    fresh.run("connect", "cursor")
    assert cursor.is_symlink() and COMMAND in real.read_text() and real.stat().st_mode & 0o777 == 0o644
    for _ in ("changed", "unchanged"):
        real.chmod(0o644)
        fresh.run("connect", "cursor", "--url", URL, env={"HERMA_TOKEN": "secret"})
        assert "secret" in real.read_text() and real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("host", "data", "cause"),
    [
        ("cursor", b'/* a\nb */ {"a": 1\n"b": 2}', "line 3"),
        ("cursor", b'{"mcpServers": []}', "not an object"),
        ("cursor", "{}".encode("utf-16"), "not UTF-8"),
        pytest.param("cursor", b" " * (2**25 + 1), "limit of 32 MiB", id="large"),
        pytest.param("cursor", b"[" * 100_000, "cannot be parsed", id="deep"),
        ("codex", b"a = 1\nb = two\n", "line 2"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(fresh, host, data, cause):
    path = write(fresh.user_home / HOSTS[host][0], "")
    path.write_bytes(data)
    message = fresh.fail("connect", host)
    assert str(path) in message and cause in message
    assert path.read_bytes() == data


def test_printing_listing_and_mistakes_write_nothing(fresh):
    assert json.loads(fresh.run("connect", "zed", "--print").stdout)["context_servers"]["herma"]["command"] == COMMAND
    assert tomllib.loads(fresh.run("connect", "codex", "--print", *REMOTE).stdout)["mcp_servers"]["herma"]["url"] == URL
    assert "is not in" in fresh.run("connect", "cursor", "--remove").stdout
    assert re.findall(r"^(\S+) +no ", fresh.run("connect").stdout, re.M) == list(HOSTS)
    assert "claude-code, claude-desktop" in fresh.fail("connect", "emacs")
    assert "Name the host" in fresh.fail("connect", "--remove")
    assert "needs --token" in fresh.fail("connect", "zed", "--url", URL)
    assert "needs --url" in fresh.fail("connect", "zed", "--token", "secret")
    assert not list(fresh.user_home.iterdir()) and not fresh.home.exists()


def test_connected_hosts_come_with_their_problems(fresh, cursor):
    fresh.run("connect", "codex")
    write(cursor, '{"mcpServers": {"herma": {"command": "/gone/herma"}}}')
    write(fresh.user_home / ".claude.json", '{"projects": {"/src/herma": {}}}')
    write(fresh.user_home / ".gemini/settings.json", "{ broken, but not ours")
    report = re.findall(r"(\w+) +editors +(.*)", fresh.run("doctor", check=False).stdout)
    gone = f"Cursor: {cursor}: its command, /gone/herma, no longer exists"
    assert report == [("FAIL", gone), ("ok", "Codex is connected.")]
    listing = fresh.run("connect").stdout
    assert re.search(r"cursor +broken .*no longer exists", listing) and re.search(r"codex +yes", listing)


async def test_the_entry_for_a_host_without_http_reaches_a_remote_herma_with_the_tools_that_the_rules_name(fresh):
    with fresh.serving() as url:
        options = ("--print", "--url", url, "--token", fresh.token("desktop", "read,write"))
        entry = json.loads(fresh.run("connect", "claude-desktop", *options).stdout)["mcpServers"]["herma"]
        entry["env"]["HOME"] = str(fresh.user_home)
        async with Client(StdioServerParameters(**entry)) as client:
            saved = await use(client, "memory_save", text="The desk is oak.")
            exposed = {tool.name for tool in (await client.list_tools()).tools}
        assert fresh.call("memory_read", id=saved["id"])["text"] == "The desk is oak."
    assert "herma connect --rules" in fresh.run("connect", "codex").stdout
    rules = fresh.run("connect", "--rules").stdout
    assert rules == (Path(__file__).parents[2] / "manifests/rules.md").read_text(), "Write it anew from that command."
    named = set(re.findall(r"\b[a-z]+_[a-z_]+\b|(?<=^- )[a-z_]+|(?<=with )[a-z_]+(?=\.$)", rules, re.M))
    assert {"memory_search", "shell", "task"} <= named <= exposed


@pytest.fixture
def windows(fresh, tmp_path):
    """Stand-ins for cmd.exe and wslpath. Gives the Windows user's folder."""
    profile = r"C:\Users\Zoë & Co"
    variables = f"APPDATA={profile}\\Roaming\r\nLOCALAPPDATA={profile}\\Local\r\nUSERPROFILE={profile}\r\n"
    (tmp_path / "variables").write_bytes(variables.encode("utf-16-le"))
    programs = {
        "cmd.exe": f'[ "$*" = "/d /u /c set" ] && cat "{tmp_path}/variables"',
        "wslpath": f"""printf '%s\\n' "{tmp_path}/c${{2#C:}}" | tr '\\\\' /""",
    }
    for name, script in programs.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    fresh.env |= {"WSL_DISTRO_NAME": "Ubuntu", "USER": "zoe", "PATH": f"{tmp_path}/bin:{fresh.env['PATH']}"}
    return tmp_path / "c/Users/Zoë & Co"


def test_under_wsl_a_windows_host_starts_herma_through_wsl_exe(fresh, windows):
    path = write(windows / ".cursor/mcp.json", '{"mcpServers": {"herma": {"env": {"WSLENV": "MINE/p"}}}}')
    for host in ("cursor", "cursor", "vscode", "zed", "claude-code"):
        fresh.run("connect", host)
    assert read(path)["mcpServers"]["herma"] == {
        "command": "wsl.exe",
        "args": ["-d", "Ubuntu", "-u", "zoe", "--exec", COMMAND, "mcp"],
        "env": {"HERMA_HOME": str(fresh.home), "WSLENV": "MINE/p:HERMA_HOME"},
    }
    assert (windows / "Roaming/Code/User/mcp.json").exists() and (windows / "Roaming/Zed/settings.json").exists()
    assert read(fresh.user_home / ".claude.json")["mcpServers"]["herma"]["command"] == COMMAND
    write(path, path.read_text().replace(COMMAND, "/gone/herma"))
    assert re.search(r"cursor +broken .*\nvscode +yes", fresh.run("connect").stdout)


def test_under_wsl_the_packaged_claude_desktop_gets_its_token_by_variable(fresh, windows):
    path = write(windows / "Local/Packages/Claude_x/LocalCache/Roaming/Claude/claude_desktop_config.json", "")
    fresh.run("connect", "claude-desktop", *REMOTE)
    entry = read(path)["mcpServers"]["herma"]
    assert entry["args"][4:] == ["--cd", "~", "--exec", COMMAND, "mcp", "--url", URL]
    assert entry["env"] == {"HERMA_TOKEN": "secret", "WSLENV": "HERMA_TOKEN"}


def test_under_wsl_without_windows_programs_the_entry_can_still_be_printed(fresh, tmp_path):
    env = {"WSL_DISTRO_NAME": "Ubuntu", "PATH": str(tmp_path)}
    assert "Put cmd.exe and wslpath on PATH" in fresh.fail("connect", "cursor", env=env)
    assert "wsl.exe" in fresh.run("connect", "cursor", "--print", env=env).stdout
    assert re.search(r"cursor +unknown", fresh.run("connect", env=env).stdout)
