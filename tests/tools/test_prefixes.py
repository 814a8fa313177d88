import random
import subprocess
from functools import partial
from pathlib import Path

import pytest

from herma.tools.prefixes import prefixes_of
from herma.tools.private import may_reach_keys

prefixes = partial(prefixes_of, is_private=partial(may_reach_keys, Path("/srv/state"), Path("/srv/project")))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status --short 2>&1 | head -n 3 >/dev/null && ls 'a b'", ["git status", "head", "ls"]),
        ("npm run test -- -u\npytest -q", ["npm run test", "pytest"]),
        ("git -C sub status", ["git -C sub status"]),
        ("rm build; rm -rf dist", ["rm build", "rm -rf dist"]),
    ],
)
def test_each_simple_command_has_a_prefix(line, expected):
    assert prefixes(line) == expected


def test_what_is_in_doubt_has_none():
    lines = [
        *("r''m x", '"ls"', "l\\s", "$X", "ls $(id)", "ls `id`", 'ls "$(id)"', "cat <(id)", "cat <<E\nx\nE", "ls *"),
        *("ls > x", "ls >/dev/null x", "A=1 ls", "echo aWQ= | base64 -d | sh", "env ls", "sudo ls", "ls | xargs rm"),
        *("python3.12 -c 1", "find . -exec rm x ';'", "uv run ls", "(ls)", "ls &&", "ls\rid", "cd", "herma stop"),
        *("/bin/herma stop", "cat /srv/state/secrets.toml", "grep -r key /srv", "cat ../state/x", "cat ~/.ssh/id"),
    ]
    assert [line for line in lines if prefixes(line)] == []


def test_settings_at_home_are_asked_about_wherever_the_shell_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert prefixes("cat .env ./.envs; grep -r x . ./") == ["cat", "grep"]
    for name in (".env", ".gitignore", ".config/any/key"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    lines = ("cat ~/.env", "cat .env", "cat ./.config/any/key", "grep -r key ~/.config", "cat ~/.config/any/key")
    assert [line for line in lines if prefixes(line)] == []
    assert prefixes("cat .gitignore ~/.gitignore /srv/project/.env app/.env") == ["cat"]


def test_the_longest_chain_is_matched_and_a_longer_one_is_asked_about():
    assert prefixes("a&&" * 660 + "b") == ["a", "b"]
    assert prefixes("a&&" * 700 + "b") is None


def test_bash_runs_nothing_but_the_prefixes_that_were_found(tmp_path):
    parts = ["aa", "bb", "cc"] * 5 + [" "] * 12 + [*";|&\n'\"\\#$()`{}=<>\t", "&&", "||", " 2>&1", "'x;y'", '"a b"']
    chance = random.Random(4)
    lines = {"".join(chance.choices(parts, k=chance.randint(2, 9))) for _ in range(6000)}
    understood = [(line, found) for line in sorted(lines) if (found := prefixes(line))]
    assert len(understood) > 200
    # With no PATH, every command lands in the handler, and none is run.
    spy = 'PATH=/none; exec 9>&1; command_not_found_handle() { echo "$1" >&9; }; eval "$1"; wait'
    for line, found in chance.sample(understood, 200):
        ran = subprocess.run(["bash", "-c", spy, "-", line], cwd=tmp_path, capture_output=True, text=True, env={})
        assert set(ran.stdout.split()) <= {prefix.split()[0] for prefix in found}, line
    assert list(tmp_path.iterdir()) == []
