"""The command line. Each command's module is imported only when it runs."""

import argparse
import importlib
import os
import sys
from functools import partial

from herma import HermaError, __version__
from herma.server.cli import batch, gateway, jobs, skills
from herma.server.cli.parsers import AddCommand, add_remote_options, commands_of

_AGENT_HELP = "talk to this agent of the roster"


def run(argv: list[str]) -> int:
    arguments = build_parser().parse_args(argv)
    module, function = arguments.handler.split(":")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        if arguments.url and not arguments.is_remote:
            raise HermaError("This command takes no --url. Run it on the machine where that Herma runs.")
        if arguments.url == "" or (arguments.token is not None and not arguments.url):  # or it would act here
            raise HermaError("--token needs --url, and --url an address. On this machine, Herma needs neither.")
        status = getattr(importlib.import_module(f"herma.server.commands.{module}"), function)(arguments)
        sys.stdout.flush()
    except HermaError as error:
        print(f"herma: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `herma ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "herma", description="A personal agent that remembers. With no command, it opens the terminal chat."
    )
    parser.add_argument("--version", action="version", version=f"herma {__version__}")
    parser.add_argument(
        "--resume", nargs="?", const="", metavar="ID", help="go on with a conversation; default: the last"
    )
    parser.add_argument("--agent", default="", metavar="NAME", help=_AGENT_HELP)
    add_remote_options(parser)
    parser.set_defaults(handler="terminal:terminal", is_remote=True, url=None, token=None)
    command = commands_of(parser, required=False)
    _add_setup_commands(command)
    _add_working_commands(command)
    gateway.add_commands(command)
    jobs.add_commands(command)
    _add_service_commands(command)
    skills.add_commands(command)
    _add_plugin_commands(command)
    batch.add_commands(command)
    _add_execution_commands(command)
    _add_memory_commands(command)
    _add_history_commands(command)
    _add_daemon_commands(command)
    return parser


def _add_working_commands(command: AddCommand) -> None:
    ask = command("ask", "ask:ask", "run one turn and print the reply", remote=True)
    ask.add_argument("text", nargs="+", help="the message; - stands for standard input")
    ask.add_argument("-y", "--yes", action="store_true", help="grant whatever the turn would ask")
    ask.add_argument("--conversation", metavar="ID", help="go on with this conversation; default: a new one")
    ask.add_argument("--agent", default=argparse.SUPPRESS, metavar="NAME", help=_AGENT_HELP)

    agents = command("agents", "agents:show", "list the roster's agents", remote=True)
    agents.add_argument("--json", action="store_true", help="print JSON")

    call = command("call", "calls:call", "call any tool and print its result as JSON", remote=True)
    call.add_argument("tool", help="the tool's name")
    call.add_argument("json", nargs="?", default="{}", help="its arguments; - reads them from standard input")

    approve = command("approve", "calls:approve", "answer a waiting question, or list them", remote=True)
    approve.add_argument("id", nargs="?", help="the question's id")
    answer = approve.add_mutually_exclusive_group()
    answer.add_argument("--deny", action="store_true", help="answer no")
    answer.add_argument("--always", action="store_true", help="also allow the command's prefix from now on")
    answer.add_argument("--answer", default="", metavar="TEXT", help="for a question that asks for words")

    usage = command("usage", "calls:usage", "show tokens and cost by source", remote=True)
    usage.add_argument("--days", type=float, default=30, help="how far back; default: 30")
    usage.add_argument("--json", action="store_true", help="print JSON")


def _add_execution_commands(command: AddCommand) -> None:
    backend = commands_of(command("backend", "", "manage the places where commands run"))
    add = backend("add", "backend:add", "add a backend; its secrets go to secrets.toml")
    add.add_argument("name", help="what calls will name it")
    add.add_argument("kind", help="local, sandbox, docker, ssh, singularity, modal, daytona or vercel")
    add.add_argument("settings", nargs=argparse.REMAINDER, help="each as key=value or --key value")
    backend("list", "backend:show", "list the backends, with their state")
    test = backend("test", "backend:test", "time a command and a file's round trip")
    test.add_argument("name", help="the backend")
    remove = backend("remove", "backend:remove", "hibernate a backend, and drop its settings and rules")
    remove.add_argument("name", help="the backend")
    remove.add_argument("--destroy", action="store_true", help="also remove its files")

    rule = commands_of(command("rule", "", "manage what you have allowed for good"))
    rule("list", "calls:rule_list", "list the rules")
    rule("remove", "calls:rule_remove", "have it asked about again").add_argument("id", help="from the list")

    audit = command("audit", "calls:audit", "show the latest commands and approvals")
    audit.add_argument("-n", "--limit", type=int, default=50, help="how many; default: 50")
    audit.add_argument("--json", action="store_true", help="print JSON, which also has the project and conversation")


def _add_plugin_commands(command: AddCommand) -> None:
    plugin = commands_of(command("plugin", "", "mount other MCP servers"))
    add = plugin("add", "plugin:add", "start a server and, if it answers, save it")
    add.add_argument("name", help="what to call it; or, alone, `mcpServers` JSON as text, as a file or from -")
    # With nargs="*", no option could stand between the name and the command.
    add.add_argument("server", nargs="+", default=[], help="-- COMMAND ARGS..., a URL, or JSON").required = False
    add.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE", help="a variable for a command")
    add.add_argument("-H", "--header", action="append", default=[], metavar="NAME:VALUE", help="a header for the URL")
    show = plugin("list", "plugin:show", "list the plugins")
    show.add_argument("--check", action="store_true", help="start each one first")
    show.add_argument("--json", action="store_true", help="print JSON, with the names of the tools")
    remove = plugin("remove", "plugin:remove", "stop a plugin, and drop its settings and rules")
    remove.add_argument("name", help="its name")


def _add_memory_commands(command: AddCommand) -> None:
    memory = commands_of(command("memory", "", "look after the search index"))
    index = memory("index", "memory:index", "download the encoder if need be, and wait until all is indexed")
    index.add_argument("--rebuild", action="store_true", help="first throw the index away; the entries stay")


def _add_history_commands(command: AddCommand) -> None:
    source = commands_of(command("import", "", "bring history in; a repeat adds nothing"))
    jsonl = source("jsonl", "imports:jsonl", "import messages and facts from JSON Lines")
    jsonl.add_argument("file", help="one message a line; - stands for standard input")
    hermes = source("hermes", "imports:hermes", "import the history, facts, persona, skills and jobs of Hermes Agent")
    hermes.add_argument("dir", nargs="?", help="its home; default: $HERMES_HOME or ~/.hermes")
    for host, title in (("claude-code", "Claude Code"), ("codex", "Codex")):
        sessions = source(host, "imports:sessions", f"import the sessions of {title}")
        sessions.add_argument("path", nargs="?", help="a transcript or a folder of them; default: all")
        sessions.set_defaults(host=host)

    export = commands_of(command("export", "", "write history to standard output"))
    export("jsonl", "history:export", "write your messages and facts as JSON Lines")
    _add_trajectories(export)

    backup = command("backup", "history:backup", "save memory, settings and skills in one file, while Herma runs")
    backup.add_argument("file", nargs="?", default=".", help="a file or a folder; default: this folder")
    backup.add_argument("--secrets", action="store_true", help="include keys and tokens")
    restore = command("restore", "history:restore", "go back to a backup; what it replaces is kept")
    restore.add_argument("file", help="a file that `herma backup` wrote")


def _add_trajectories(export: AddCommand) -> None:
    parser = export("trajectories", "trajectories:export", "write training data, less the turns that had your memory")
    option = parser.add_argument
    formats = ("sharegpt", "openai", "dpo")
    option("--format", choices=formats, default="sharegpt", help="sharegpt (the default), openai, or dpo for pairs")
    option("--from", dest="file", help="read a batch run's results, not your conversations; - is standard input")
    option("--outcome", choices=("completed", "failed"), help="only those that ended so: completed or failed")
    option("--after", metavar="WHEN", help="only those that ended then or later: a date, or like `last week`")
    option("--before", metavar="WHEN", help="only those that ended earlier")
    option("--agent", action="append", default=[], metavar="NAME", help="only those of this agent; may be repeated")
    option("--tool", action="append", default=[], metavar="NAME", help="only those that call it; may be repeated")
    memory = partial(
        parser.add_mutually_exclusive_group().add_argument, dest="memory", action="store_const", default="left out"
    )
    memory("--with-memory", const="kept", help="keep your profile, persona, and the turns that drew on memory")
    memory("--with-hints", const="hinted", help="keep turns that had only your profile, and show no sign of it")
    option("--max-tokens", type=batch.count_up_to(10**9), metavar="N", help="compress each to fit; needs --tokenizer")
    option("--tokenizer", metavar="NAME", help="the target model on the Hugging Face Hub, or its tokenizer.json")
    option("--object-arguments", action="store_true", help="write calls' arguments as objects, not as JSON text")


def _add_service_commands(command: AddCommand) -> None:
    service = commands_of(command("service", "", "keep Herma running under systemd or launchd"))
    install = service("install", "service:install", "start Herma now, after a crash and after a reboot")
    install.add_argument("--print", action="store_true", help="show the units and change nothing")
    install.add_argument(
        "--serve", nargs=argparse.REMAINDER, help="also listen on a port; the options of `herma serve` may follow"
    )
    service("remove", "service:remove", "stop the service and delete its units")
    status = service("status", "service:status", "show whether the service is installed and running")
    status.add_argument("--json", action="store_true", help="print JSON")
    service("run", "daemon:supervised", "run the daemon in the foreground with no port, as the service does")


def _add_daemon_commands(command: AddCommand) -> None:
    command("mcp", "daemon:mcp", "the stdio server for editors", remote=True)

    serve = command("serve", "daemon:serve", "run the daemon in the foreground, with /mcp and /sse")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; default: loopback")
    serve.add_argument("--port", type=int, default=8747, help="default: 8747; 0 picks a free one")
    serve.add_argument("--allow-host", action="append", default=[], metavar="NAME", help="a name that clients use")
    serve.add_argument("--tls-cert", metavar="FILE", help="a PEM certificate chain, to serve HTTPS")
    serve.add_argument("--tls-key", metavar="FILE", help="its PEM key")

    status = command("status", "daemon:status", "show the daemon's health; starts nothing")
    status.add_argument("--json", action="store_true", help="print JSON")
    command("stop", "daemon:stop", "stop the daemon")

    token = commands_of(command("token", "", "manage bearer tokens for HTTP"))
    create = token("create", "calls:token_create", "print a new token")
    create.add_argument("name", help="what it is for, such as laptop")
    create.add_argument(
        "--scope",
        action="append",
        default=[],
        metavar="S,...",
        help="read (default), write, chat, exec, cron, bridge (it can speak as you in chats), worker, all",
    )
    create.add_argument("--guest", action="store_true", help="give it a memory of its own, apart from yours")
    create.add_argument("--same-holder", action="store_true", help="give it what a revoked token of this name has left")
    token("list", "calls:token_list", "list the tokens")
    token("revoke", "calls:token_revoke", "end a token").add_argument("name", help="the token's name")


def _add_setup_commands(command: AddCommand) -> None:
    connect = command("connect", "connect:connect", "add Herma to an editor's MCP settings", remote=True)
    connect.add_argument("host", nargs="?", help="the editor; without it, they are listed")
    choice = connect.add_mutually_exclusive_group()
    choice.add_argument("--print", action="store_true", help="show the entry and write nothing")
    choice.add_argument("--remove", action="store_true", help="take the entry out")
    choice.add_argument("--rules", action="store_true", help="print a snippet for the host's rules file")
    choice.add_argument(
        "--capture",
        action=argparse.BooleanOptionalAction,
        help="remember new sessions of claude-code or codex, and add the snippet to its rules; default: ask",
    )

    model = command("model", "model:model", "choose the model")
    model.add_argument("name", nargs="?", metavar="PROVIDER/MODEL", help="without it, a picker opens")
    model.add_argument("--base-url", metavar="URL", help="the address of a compatible server")

    parent = command("config", "config:show", "show or change the settings")
    config = commands_of(parent, required=False)
    config("get", "config:get", "print one setting").add_argument("key", help="such as providers.local.base_url")
    setter = config("set", "config:set_value", "change one setting; a secret goes to secrets.toml")
    setter.add_argument("key", help="such as limits.steps")
    setter.add_argument("value", nargs="?", help="without it, it is read from the keyboard unseen, or from a pipe")
    config("unset", "config:unset", "remove one setting").add_argument("key", help="the setting")
    config("path", "config:path", "print where config.toml is")

    command("doctor", "doctor:doctor", "check the set-up, and say how to mend it")
