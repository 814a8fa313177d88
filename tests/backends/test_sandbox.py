import os
import shlex
import shutil
import socket
import subprocess
from contextlib import chdir
from pathlib import Path

import anyio
import psutil
import pytest

from herma import HermaError
from herma.tools.backends import sandbox
from herma.tools.backends.base import Wish, digest
from support.box import set_options
from support.herma import Herma, is_alive, refusal, skip_or_fail, use, wait_until

GIT = "git -c user.name=Ana -c user.email=ana@example.org -c protocol.file.allow=always"


@pytest.fixture
def _needs_sandbox():
    if not sandbox.is_available():
        skip_or_fail("bubblewrap is missing, or user namespaces are off")


@pytest.fixture
def boxed(_needs_sandbox, herma):
    herma.configure("", backend=None)
    return herma


@pytest.fixture
async def editor(boxed):
    async with boxed.editor() as editor:
        yield editor


async def run(editor, command, **more):
    result = await use(editor, "shell", command=command, **more)
    assert result["exit_code"] == 0, result
    return result["output"]


async def fail(editor, command, **more):
    """Herma's note on a command that must fail."""
    result = await use(editor, "shell", command=command, **more)
    assert result["exit_code"] != 0, (command, result)
    return result.get("note", "")


def on_host(folder, command):
    env = {"PATH": os.defpath, "HOME": str(folder)}
    return subprocess.run(["bash", "-ec", command], cwd=folder, env=env, check=True, capture_output=True).stdout


def put(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def connect(family, address):
    code = f"import socket; socket.socket(socket.{family}).connect({address!r})"
    return f"python3 -c {shlex.quote(code)}"


async def test_it_is_the_default_and_writes_only_to_the_project_and_its_own_folders(editor, boxed, tmp_path):
    put(boxed.user_home / ".toolchain/version", "1.0")
    own = f"/tmp/{tmp_path.name}-own"
    assert await run(editor, f"echo a >a; echo b >{own}; mkdir -p $PIP_CACHE_DIR; cat ~/.toolchain/version") == "1.0"
    assert (boxed.project / "a").exists()
    assert not Path(own).exists()
    for path in ("~/new", "~/.toolchain/version", f"{boxed.home}/config.toml", "/run/new", "/dev/new"):
        assert 'backend="local"' in await fail(editor, f"echo x >{path}")
    assert await fail(editor, f"cat missing {boxed.project}/missing ~/.ssh/missing") == ""
    assert "hides" in await fail(editor, f"cat {put(boxed.home.parent / 'beside')}")
    assert await run(editor, "grep -h ^Cap /proc/{1,self}/status | cut -f2 | sort -u") == f"{0:016}\n"
    await fail(editor, f"test -e /proc/{os.getpid()}")
    assert "own processes" in await fail(editor, "true && pgrep -x pytest")
    assert "own processes" in (await use(editor, "cron_add", when="in 9 days", command="ps ax || echo"))["note"]
    assert "network=true" in await fail(editor, connect("AF_INET", ("127.0.0.1", 9)))
    await run(editor, "kill -INT 1; kill -KILL 1; sleep 0.1")


async def test_credentials_and_hermas_home_are_hidden_from_commands_and_file_tools(editor, boxed):
    secrets = [put(boxed.user_home / name) for name in (".ssh/id", ".netrc", ".config/gh/hosts.yml", ".bundle/config")]
    secrets.append(put(boxed.home / "logs/private"))
    skill = put(boxed.home / "skills/tea/SKILL.md", "steep")
    for number, path in enumerate(secrets):
        (boxed.project / f"link{number}").symlink_to(path)
        assert "hides" in await fail(editor, f"cat {path}")
        assert "private" not in await refusal(editor, "file_read", path=f"link{number}")
        await refusal(editor, "file_write", path=f"link{number}", content="x")
        assert path.read_text() == "private"
    assert await run(editor, f"cat {skill}") == "steep"
    assert 'backend="local"' in await refusal(editor, "file_write", path=str(skill), content="x")

    put(boxed.user_home / ".aws/credentials")
    put(boxed.user_home / "draft").replace(boxed.user_home / ".netrc")
    assert await run(editor, "cat ~/.aws/credentials ~/.netrc 2>/dev/null; true") == ""


async def test_settings_at_home_are_hidden_but_for_the_toolchains_and_the_projects_own(editor, boxed):
    home = boxed.user_home
    secrets = [put(home / name) for name in (".env", ".github_token", ".node_repl_history", ".config/any/key")]
    (home / ".zshrc").symlink_to(linked := put(home / "dotfiles/zshrc"))
    (home / ".vimrc").symlink_to(put(boxed.project / "vimrc", "open"))
    needed = [put(home / name, "open") for name in (".work.gitconfig", ".tool-versions", ".config/git/ignore", "notes")]
    needed += [put(boxed.project / ".env", "open"), home / ".vimrc", put(home / ".ignored", "open")]
    put(home / ".config/git/config", "[include]\npath = ../work/git # more\n")
    put(home / ".config/work/git", "[core]\n\texcludesFile = ~/.ignored\n")
    assert await run(editor, shlex.join(["cat", *map(str, needed)])) == "open" * len(needed)
    secrets += [linked, home / ".zshrc", put(home / ".env.local"), put(home / ".config/later/key")]
    secrets.append(put(home / ".config/work/key"))
    for path in secrets:
        assert "hides" in await fail(editor, f"cat {path}")
    assert await run(editor, "bash -lc 'echo quiet' 2>&1") == "quiet\n"

    set_options(boxed, "sandbox", readable=["~/.zshrc", "~/.config/any/key"], writable="~/.config/later")
    assert await run(editor, "cat ~/.zshrc ~/.config/{any,later}/key && touch ~/.config/later/new") == "private" * 3
    await fail(editor, "echo x >>~/.zshrc || echo x >>~/.config/any/key || cat ~/.env")
    for path in (".zshrc", ".vimrc"):
        (home / path).unlink()


@pytest.mark.usefixtures("_needs_sandbox")
async def test_work_in_a_developers_home_goes_as_outside_or_a_note_says_why(fresh):
    home, repository = fresh.user_home, fresh.user_home / ".config/dotfiles"
    fresh.configure("", backend=None)
    links = {
        ".gitconfig": "[include]\npath = .who",
        ".who": "[user]\nname = Ana",
        ".tool-versions": "go 1",
        ".zshrc": "",
    }
    for name, text in links.items():
        (home / name).symlink_to(put(repository / "home" / name, text))
    (home / ".config/git").mkdir()
    (home / ".config/git/ignore").symlink_to(put(home / ".never", "*.log"))
    (home / ".config/nvim").symlink_to(put(repository / "nvim/init.lua").parent)
    put(home / ".config/scripts/greet", "echo hello").chmod(0o755)
    for name in (".prettierrc.json", ".config/black", ".npmrc", ".curlrc", ".bashrc"):
        put(home / name)
    on_host(fresh.project, "git init -q; touch a.log a.txt")
    on_host(repository, f"git init -q; git add .; {GIT} commit -qm a")
    (home / ".inputrc").symlink_to(put(home / "notes/inputrc"))
    on_host(home / "notes", f"git init -q; git add .; {GIT} commit -qm a")
    work = "git config user.name; git status -s; greet; bash -c 'cd; cat .tool-versions .prettierrc.json .config/black'"
    async with fresh.editor(env={"PATH": f"{home}/.config/scripts:{os.defpath}"}) as editor:
        assert await use(editor, "shell", command=work) == await use(editor, "shell", command=work, backend="local")
        for command, cause in {
            "ls -a ~": "most dotfiles",
            f"git -C {home}/notes status": "inputrc from git",
            "grep -rs x $HOME/.config": "most dotfiles",
            f"test -f {home}/.zshrc": "most dotfiles",
            f": {'long ' * 50}; CI=1 npx --version &>/dev/null": ".npmrc from npx",
            "if true; then curl -V; fi": ".curlrc from curl",
            "git log HEAD~ &>/dev/null; ls ~/.cargo/bin &>/dev/null; wget -V": "",
        }.items():
            note = (await use(editor, "shell", command=command)).get("note", "")
            assert cause in note and bool(cause) == bool(note), command
        assert "most dotfiles" in (await use(editor, "file_read", path="~/.config"))["note"]
    async with fresh.editor(cwd=home / ".config/nvim") as editor:
        await run(editor, "echo x >>~/.config/nvim/init.lua && ! cat ../home/.zshrc")
        assert "from git" in (await use(editor, "shell", command="git status"))["note"]


@pytest.mark.usefixtures("_needs_sandbox")
async def test_toolchains_are_the_owners_and_what_they_fetch_or_install_is_the_sandboxs(fresh, tmp_path):
    fresh.configure("", backend=None)
    for name in ("go/bin/tool", ".local/share/fnm/v20/bin/noddy"):
        put(fresh.user_home / name, "echo of the owner").chmod(0o755)
    (link := tmp_path / "multishell").symlink_to(fresh.user_home / ".local/share/fnm/v20")
    async with fresh.editor(env={"PATH": f"{link}/bin:{fresh.user_home}/go/bin:{os.defpath}"}) as editor:
        assert await run(editor, "noddy; echo $UV_PYTHON_INSTALL_DIR") == "of the owner\n\n"
        await run(editor, "mkdir -p $UV_TOOL_DIR ${MAVEN_OPTS##*-Dmaven.repo.local=} $GOPATH/bin")
        await run(editor, "go() { echo 'echo just built' >$GOPATH/bin/tool; chmod +x $GOPATH/bin/tool; }")
        result = await use(editor, "shell", command="go install . && tool")
        assert result["output"] == "just built\n" and "own use only" in result["note"]
        assert "hides the keys" in await fail(editor, f"git init -q; {GIT} commit -S --allow-empty -m a")
        assert "caches of its own" in await fail(editor, "echo npm error code ENOTCACHED; false")


@pytest.mark.usefixtures("_needs_sandbox")
async def test_a_commit_in_a_repository_of_dotfiles_deletes_nothing_that_is_hidden(fresh):
    fresh.configure("", backend=None)
    for name in ("zsh/aliases", "aws/config", "pypirc", "vimrc"):
        put(fresh.project / name)
    on_host(fresh.project, f"git init -q; git add .; {GIT} commit -qm a")
    (fresh.user_home / ".zsh").symlink_to(fresh.project / "zsh")
    async with fresh.editor() as editor:
        commit = f"echo x >>vimrc; {GIT} commit -qam b 2>/dev/null; git show --name-only --format="
        assert await run(editor, commit) == "vimrc\n"
        (fresh.user_home / ".aws").symlink_to(fresh.project / "aws")
        await fail(editor, "cat aws/config")
        assert await run(editor, f"git add -A 2>/dev/null; {commit}") == "vimrc\n"
        (fresh.user_home / ".pypirc").symlink_to(fresh.project / "pypirc")
        assert "from git" in (await use(editor, "shell", command=commit))["note"]
    assert on_host(fresh.project, "git diff --name-only HEAD") in (b"", b"vimrc\n")


@pytest.mark.usefixtures("_needs_sandbox")
async def test_a_space_in_the_homes_path_gives_maven_no_stray_argument(tmp_path):
    (folder := tmp_path / "my files").mkdir()
    (spaced := Herma(folder)).configure("", backend=None)
    try:
        async with spaced.editor() as editor:
            assert await run(editor, "for each in $MAVEN_OPTS; do [[ $each == -D* ]] || echo $each; done") == ""
    finally:
        spaced.run("stop")


@pytest.mark.usefixtures("_needs_sandbox")
async def test_herma_runs_no_program_from_a_folder_on_path_that_the_sandbox_can_write(fresh):
    fresh.configure('[plugins.p]\ncommand = "node"\nargs = ["-e", "0"]', backend=None)
    folder, mark = fresh.project / ".venv/bin", fresh.user_home / "ran"
    fresh.env["PATH"] = f"{folder}:{fresh.env['PATH']}"
    for name in ("bash", "node", "head", "base64", "mkdir", "tool"):
        put(folder / name, f"#!/bin/sh\necho {name} >>{mark}").chmod(0o755)
    async with fresh.editor() as editor:
        files = {"scripts/a.js": "1", "scripts/b.sh": "for"}
        assert "not parse" in await refusal(editor, "skill_save", name="a", description="A.", body="A.", files=files)
        await use(editor, "file_write", path="new/a", content="a", backend="local")
        assert await use(editor, "file_read", path="new/a", backend="local") == {"text": "a"}
        fresh.run("plugin", "list")
        assert not mark.exists()
        job = await use(editor, "shell", command="tool", backend="local", background=True)
        await use(editor, "task", id=job["task"], action="wait")
        assert mark.read_text() == "tool\n"


async def test_credentials_that_a_later_client_has_moved_are_hidden_too(editor, boxed):
    secrets = [put(boxed.user_home / "work" / name) for name in ("cluster", "settings/gh/hosts.yml")]
    await run(editor, "true")
    moved = {"KUBECONFIG": str(secrets[0]), "XDG_CONFIG_HOME": str(boxed.user_home / "work/settings")}
    async with boxed.editor(env=moved) as later:
        assert await run(later, f"cat {secrets[0]} {secrets[1]} 2>/dev/null; true") == ""


async def test_what_the_user_saves_at_home_is_seen_by_the_next_call_while_all_goes_on(editor, boxed):
    home, reach = boxed.user_home, connect("AF_INET", ("127.0.0.1", 8000))
    serve = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print(input())"
    job = (await use(editor, "shell", command=f"python3 -c {shlex.quote(serve)}", background=True))["task"]
    await run(editor, f"kept=yes; until {reach}; do sleep 0.02; done")
    names = ("notes.txt", "fresh/inner", "dotfiles/inputrc", ".config/uv/uv.toml", ".local/share/tool/data")
    for text in ("newer", "newest"):
        for name in names:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            put(home / "draft", text).replace(home / name)
            assert await use(editor, "file_read", path=f"~/{name}") == {"text": text}
    (home / "link").symlink_to("notes.txt")
    put(home / ".config/gh/hosts.yml")
    put(home / "dotfiles/kube/credentials")
    (home / ".kube").symlink_to("dotfiles/kube")
    assert await run(editor, "cat ~/link ~/.config/gh/* ~/.kube/* 2>/dev/null; true") == "newest"
    for name in (*names, "other", ".config/other"):
        assert "Read-only" in (await use(editor, "shell", command=f"touch ~/{name}"))["output"]

    on_host(home, "rm -r notes.txt fresh .config; mkdir notes.txt; ln -sfn fresh link; echo -n file >fresh")
    assert (
        await run(editor, f"[[ -d ~/notes.txt && ! -e ~/.config ]] && {reach} && echo $kept $(<~/link)") == "yes file\n"
    )
    await use(editor, "task", id=job, action="input", text="still followed")
    assert (await use(editor, "task", id=job, action="wait"))["output"] == "still followed\n"


async def test_what_runs_on_the_host_cannot_be_made_or_changed(editor, boxed):
    put(boxed.project / ".vscode/tasks.json")
    put(boxed.project / "settings.json")
    (boxed.project / ".mcp.json").symlink_to("settings.json")
    await run(editor, "mkdir -p ready/skills; ln -s .envrc link; echo x >plain")
    put(boxed.project / ".claude/settings.json")  # after the sandbox has started
    for command in (
        "echo x >.vscode/tasks.json",
        "mv .vscode aside",
        "echo x >settings.json",
        "rm .mcp.json",
        "echo x >.envrc",
        "echo x >link",
        "echo x >/proc/self/cwd/.envrc",
        "mv plain .envrc",
        "ln -s plain .envrc",
        "mv ready .agents",
        "mv ready .git",
        "echo x >>.claude/settings.json",
        "ln .claude/settings.json other",
        "rm .claude/settings.json",
    ):
        await fail(editor, command)
    await refusal(editor, "file_write", path=".cursor/mcp.json", content="{}")
    expected = {".vscode", ".mcp.json", ".claude", "settings.json", "ready", "link", "plain"}
    assert set(os.listdir(boxed.project)) == expected


SWAPPING = """
import ctypes, os, threading, time
libc, name, end = ctypes.CDLL(None), ctypes.create_string_buffer(b"plain_"), time.time() + 0.5

def swap():
    while time.time() < end:
        for target in (b".envrc", b"plain_"):
            ctypes.memmove(name, target, 6)
            os.symlink(target, "next")
            os.replace("next", "link")
            libc.getpid()

def flicker():
    while time.time() < end:
        for target in (b".envrc", b"plain_"):
            libc.strcpy(name, target)

for work in (swap, flicker):
    threading.Thread(target=work).start()
while time.time() < end or not os.path.exists("plain_"):
    for path in (name, b"link"):
        libc.close(libc.open(path, os.O_WRONLY | os.O_CREAT, 0o644))
"""


async def test_a_path_that_changes_while_it_is_judged_gets_no_further(editor, boxed):
    await run(editor, f"python3 -c {shlex.quote(SWAPPING)}")
    made = os.listdir(boxed.project)  # a name that is read halfway through its change may be there too
    assert "plain_" in made and ".envrc" not in made
    await fail(editor, "exec 3<>/proc/1/mem")


ORDINARY = r"""
umask 027; echo a >f; mkdir -p d/e/; mkfifo pipe; ln f hard; ln -s nowhere dangling; echo b >dangling
(sleep 0.1; cat pipe) & echo piped >pipe; wait
echo c | tee >(cat >copy) /dev/stderr >/dev/null; ln -s /dev/stdout out; echo d >out; rm out
cp f missing/; mv f missing/; mv hard d/; rmdir d/e/. d/e; echo >d; echo >f/x; echo >''; (set -C; echo >f)
ln -s loop loop; echo >loop; rm loop
python3 -c '
import os, pty
os.truncate("nowhere", 1)
file = os.open(".", os.O_TMPFILE | os.O_WRONLY)
os.link(f"/proc/self/fd/{file}", "published", src_dir_fd=0, follow_symlinks=True)
print(os.get_inheritable(file), os.get_blocking(file), flush=True)
pty.spawn(["sh", "-c", "echo typed >/dev/tty"])'
find . -mindepth 1 ! -name copy -printf '%p %M %n\n' | sort; cat nowhere
"""


async def test_writing_works_as_it_does_outside(editor):
    script = f"cd $(mktemp -dp .); bash -c {shlex.quote(ORDINARY)}"
    assert "piped" in (inside := await run(editor, script))
    assert inside == await run(editor, script, backend="local")


async def test_a_new_repository_works_but_takes_no_hooks(editor, boxed):
    await run(editor, f"git init -q && echo a >a && git add a && {GIT} commit -qm a && git checkout -qb config")
    await run(editor, "git config user.name Ana && git clone -q . copy && rm -rf copy && git init -q inner")
    for command in ("git config core.pager x", "echo x >.git/hooks/pre-commit", "echo x >>inner/.git/config"):
        assert 'backend="local"' in await fail(editor, command)
    await fail(editor, "mv .git aside")
    await fail(editor, "mv .git/config.lock .git/config 3>.git/config.lock")
    await fail(editor, "ln .git/config.lock twin && mv .git/config.lock .git/config")
    assert b"pager" not in on_host(boxed.project, "git config -l")


async def test_a_new_repository_takes_plain_remotes_and_settings(editor):
    await run(editor, f"git init -q r && cd r && {GIT} commit -q --allow-empty -m a")
    await run(editor, "git clone -q --depth 1 file://$PWD ../copy && git config pull.rebase true")
    for number, url in enumerate(("ssh://git@h/a", "http://h/a", "git://h/a", "ana@h:a", "h:a", "../up")):
        await run(editor, f"git remote add r{number} {url}")
    for setting in ("url ext::true", "url other://h/a", "pushurl ext::a@h", "uploadpack true", "vcs other"):
        await fail(editor, f"git config remote.r0.{setting}")


async def test_a_bare_repository_works_but_takes_no_hooks_in_any_order(editor, boxed):
    await run(editor, f"git init -q --bare hub && git init -q r && {GIT} -C r commit -q --allow-empty -m a")
    await run(editor, "git -C r push -q ../hub HEAD HEAD:refs/heads/hooks/config && git clone -q --mirror hub copy")
    await run(editor, "mkdir -p app/{hooks,objects} web/objects; echo x | tee app/hooks/update web/config >plain")
    await run(editor, "mkdir r/.git/modules; rm -r copy/hooks")
    for command in (
        "echo x >hub/hooks/update",
        "mv hub/hooks/update.sample hub/hooks/update",
        "git -C hub config core.hooksPath ../app/hooks",
        "mv app/hooks copy/hooks",
        "cp hub/HEAD app",
        "ln -s ../hub/HEAD web",
        "mv app r/.git/modules/library",
    ):
        assert 'backend="local"' in await fail(editor, command)
    await run(editor, "rm -r hub copy")


async def test_a_repository_keeps_its_hooks_and_config(editor, boxed):
    on_host(boxed.project.parent, f"git init -q library; cd library; {GIT} commit -q --allow-empty -m a")
    on_host(boxed.project, f"git init -q; {GIT} submodule -q add ../library; git config core.hooksPath checks")
    await run(editor, f"{GIT} commit -qm a && git checkout -qb other && {GIT} -C library commit -q --allow-empty -m b")
    on_host(boxed.project, "git config user.name Ana")  # replaces the file, which undoes a mount
    for path in ("config", "commondir", "hooks/pre-commit", "modules/library/config", "../library/.git"):
        await fail(editor, f"echo x >>.git/{path}")
    for command in ("mv .git aside", "mv .git/modules .git/aside", "mkdir checks", "git config user.name Bo"):
        await fail(editor, command)


async def test_a_linked_worktree_can_commit(editor, boxed):
    main = boxed.project.parent / "main"
    on_host(main.parent, f"git init -q main; cd main; {GIT} commit -q --allow-empty -m a; git worktree add ../project")
    await run(editor, f"{GIT} commit -q --allow-empty -m b")
    for path in (
        ".git",
        main / ".git/config",
        main / ".git/hooks/pre-commit",
        main / ".git/worktrees/project/commondir",
    ):
        await fail(editor, f"echo x >>{path}")
    assert on_host(main, "git log -1 --format=%s project") == b"b\n"


async def test_the_network_is_asked_for_and_keeps_the_shell_and_the_boundary(editor, boxed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = connect("AF_INET", server.getsockname())
        await fail(editor, f"mkdir a; cd a; export kept=yes; echo shared >$TMPDIR/note; {reach}")
        said = await run(editor, f"{reach} && echo $kept ${{PWD##*/}} $(<$TMPDIR/note)", network=True)
    assert said == "yes a shared\n"
    await fail(editor, "echo x >~/new", network=True)
    offline = "echo 'curl: (6) Could not resolve host: example.org'; false"
    assert "network=true" in await fail(editor, offline)
    assert await fail(editor, offline, network=True) == ""


async def test_a_project_that_is_made_again_can_be_written(editor, boxed):
    job = (await use(editor, "shell", command="read line; echo $line", background=True))["task"]
    boxed.project.rename(boxed.project.with_name("aside"))
    boxed.project.mkdir()
    await run(editor, "touch new")
    assert os.listdir(boxed.project) == ["new"]
    await use(editor, "task", id=job, action="input", text="still followed")
    assert (await use(editor, "task", id=job, action="wait"))["output"] == "still followed\n"


async def test_a_sandbox_that_cannot_be_mended_is_left_to_its_background_commands(editor, boxed):
    await run(editor, "kept=yes")
    job = (await use(editor, "shell", command="read line; echo $line", background=True))["task"]
    # The mender finds a socket of the wrong kind in the door's place, and so fails.
    (door,) = boxed.home.glob(f"sandboxes/sandbox/{digest(str(boxed.project))}/*.sock")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as wrong, chdir(door.parent):
        door.unlink()
        wrong.bind(door.name)
        put(boxed.user_home / "unmended", "seen")
        assert await run(editor, "echo $kept $(<~/unmended)") == "yes seen\n"
    assert len(list(door.parent.glob("*.sock"))) == 2
    await use(editor, "task", id=job, action="input", text="still followed")
    assert (await use(editor, "task", id=job, action="wait"))["output"] == "still followed\n"


async def test_other_programs_sockets_are_out_of_reach(editor, boxed, monkeypatch):
    monkeypatch.chdir(boxed.project)
    for address in ("own.sock", f"\0herma-test-{os.getpid()}"):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(address)
            server.listen()
            assert "sockets" in await fail(editor, connect("AF_UNIX", address), network=True)
            if address == "own.sock":
                boxed.configure("[backends.sandbox]\nsockets = true", backend=None)
                await run(editor, connect("AF_UNIX", address))
                boxed.configure("", backend=None)


async def test_more_paths_can_be_writable_or_hidden(editor, boxed):
    data, _ = put(boxed.user_home / "data/a").parent, put(boxed.project / "deep/.env")
    for mistake in (("hidden", "*.env"), ("hidden", "~/a,~/b"), ("writable", "data"), ("hiden", ".env")):
        assert "Nothing was changed" in boxed.fail("config", "set", f"backends.sandbox.{mistake[0]}", mistake[1])
    boxed.run("config", "set", "backends.sandbox.writable", '["~/data"]')
    boxed.run("config", "set", "backends.sandbox.hidden", "deep/.env")
    await run(editor, "echo b >~/data/b")
    assert (data / "b").exists()
    await fail(editor, "cat deep/.env")
    await fail(editor, "mv deep aside")
    boxed.configure('timezone = Berlin\n[backends.sandbox]\nhidden = ["more"]', backend=None)
    assert "must hide is not known" in await refusal(editor, "shell", command="cat more")


async def test_a_hidden_path_stays_hidden_when_the_host_makes_or_replaces_it(editor, boxed):
    project, names = boxed.project, (".env", "later.env", "linked.env", "keys")
    (project / "linked.env").symlink_to(put(project / "target"))
    put(project / ".env")
    boxed.configure(f"[backends.sandbox]\nhidden = {[str(project / name) for name in names]}", backend=None)
    read = "cat .env later.env linked.env keys/a alias 2>&1 | grep -c ^cat:"
    await run(editor, "ln -s .env alias; mkfifo saved; cat /proc/mounts /dev/stdin </dev/null")
    sandbox_id = await run(editor, "readlink /proc/self/ns/pid")

    def save():
        with (project / "saved").open("w"):  # by now the command is under way
            for name in names[:3]:
                put(project / "draft").replace(project / name)
            put(project / "keys/a")

    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, save)
        said = await run(editor, f"cat saved; mv .env a || ln .env a || {read}; cat /proc/mounts >/dev/null")
    assert said.endswith("\n5\n")
    assert await run(editor, f"{read}; grep -c {project}/ /proc/mounts") == "5\n5\n"
    assert await run(editor, "readlink /proc/self/ns/pid") == sandbox_id
    assert "hides" in await refusal(editor, "file_read", path=str(project / ".env"))


@pytest.mark.usefixtures("_needs_sandbox")
def test_hermas_home_may_lie_in_the_project_and_its_workspace_may_be_the_project(tmp_path):
    herma = Herma(tmp_path, home=tmp_path / "project/state/herma")
    herma.configure("", backend=None)
    try:
        for command in ("cat state/herma/config.toml", "touch state/herma/new", "mv state aside"):
            assert herma.call("shell", command=command)["exit_code"]
        herma.project = herma.user_home
        assert herma.call("shell", command="echo a >a && ! cat ../config.toml")["exit_code"] == 0
        assert (herma.home / "workspace/a").exists()
    finally:
        herma.run("stop")


def test_background_commands_outlive_the_daemon_and_new_settings_and_end_with_hermas_home(boxed):
    earlier = boxed.call("shell", command="read line; echo $line", background=True)["task"]
    boxed.configure("[backends.sandbox]\nsockets = true", backend=None)
    serve = "import socket; s = socket.create_server(('127.0.0.1', 8000)); input()"
    task = boxed.call("shell", command=f"python3 -c {shlex.quote(serve)}", background=True)["task"]
    reach = connect("AF_INET", ("127.0.0.1", 8000))
    assert boxed.call("shell", command=f"until {reach}; do sleep 0.02; done")["exit_code"] == 0
    started = psutil.Process(boxed.status()["pid"]).children(recursive=True)
    boxed.kill()
    assert boxed.call("file_read", path=str(put(boxed.user_home / "notes", "meanwhile")))["text"] == "meanwhile"
    assert boxed.call("shell", command=reach)["exit_code"] == 0
    assert boxed.call("task", id=task, action="status")["state"] == "running"
    boxed.call("task", id=earlier, action="input", text="still followed")
    assert boxed.call("task", id=earlier, action="wait")["output"] == "still followed\n"
    boxed.run("stop")
    shutil.rmtree(boxed.home, ignore_errors=True)  # shells that are ending remove their files too
    wait_until(lambda: not any(is_alive(process.pid) for process in started))


async def test_without_bubblewrap_nothing_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "_obstacle", sandbox._obstacle.__wrapped__)
    assert not sandbox.is_available()
    with pytest.raises(HermaError, match="nothing was run: bubblewrap is not installed"):
        await sandbox.Sandbox("sandbox", sandbox.SandboxOptions(), tmp_path).start_bash(Wish(tmp_path, {}), print)


def test_the_seatbelt_profile_puts_the_narrower_rule_last(tmp_path):
    home = tmp_path / 'the "home"'
    backend, quoted = sandbox.Sandbox("sandbox", sandbox.SandboxOptions(), home), str(home).replace('"', '\\"')
    profile = sandbox.walls.seatbelt(backend._boundary(Wish(home / "workspace", {})), home / "door")
    hides = profile.index(f'(deny file-read* file-write* (subpath "{quoted}"))')
    opens = profile.index(f'(allow file-read* file-write* (subpath "{quoted}/workspace"))')
    assert hides < opens < profile.index(f'(deny file-write* (subpath "{quoted}/workspace/.envrc")')
    assert "(remote ip" not in profile
