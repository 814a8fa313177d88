"""The commands that are one call to the server: `call`, `approve`, `rule`, `audit`, `usage` and `token`."""

import asyncio
import json
import sys
from argparse import Namespace

from herma import HermaError
from herma.clients.link import Json
from herma.clients.tables import table, usage_table
from herma.clients.terminal.text import harmless
from herma.server.dial import dial


def _call(arguments: Namespace, name: str, given: Json | None = None) -> Json:
    return asyncio.run(dial("cli", arguments.url, arguments.token).call(name, given))


def call(arguments: Namespace) -> None:
    try:
        given = json.loads(sys.stdin.buffer.read() if arguments.json == "-" else arguments.json)
    except (ValueError, RecursionError) as error:
        raise HermaError(
            f"""The arguments are not JSON: {error}. Write them like '{{"query": "backup"}}'."""
        ) from error
    if not isinstance(given, dict):
        raise HermaError("""The arguments must be one JSON object, like '{"query": "backup"}'.""")
    print(json.dumps(_call(arguments, arguments.tool, given), ensure_ascii=False, indent=2))


def approve(arguments: Namespace) -> None:
    if arguments.id:
        answer = {"id": arguments.id, "allow": not arguments.deny, "always": arguments.always, "text": arguments.answer}
        answered = _call(arguments, "approve", answer)
        print(
            f"{'Denied' if arguments.deny else 'Answered' if arguments.answer else 'Allowed'}: {answered['question']}"
        )
        if arguments.always:
            print(f"Always allowed: {answered['always']}" if answered["always"] else "No prefix of it is remembered.")
        return
    if arguments.deny or arguments.always or arguments.answer:
        raise HermaError("Nothing was answered. Give the question's id too; `herma approve` lists them.")
    waiting = [
        f"{each['id']}  {each['question']}" + (f"\n--always allows {each['always']}" if each["always"] else "")
        for each in _call(arguments, "approvals")["approvals"]
    ]
    print("\n\n".join(waiting) or "No question is waiting.")


def rule_list(arguments: Namespace) -> None:
    rows = [list(map(str, rule.values())) for rule in _call(arguments, "rule_list")["rules"]]
    print(table(["id", "backend", "kind", "prefix, project or site"], rows) if rows else "There are no rules.")


def rule_remove(arguments: Namespace) -> None:
    rule = _call(arguments, "rule_remove", {"id": arguments.id})
    print(f"Removed the rule for {rule['subject']} on {rule['backend']}.")


def audit(arguments: Namespace) -> None:
    log = _call(arguments, "audit", {"limit": arguments.limit})
    columns = ["time", "who", "backend", "kind", "outcome", "what"]
    # As JSON strings, so that a command can neither add a line nor hide a part of itself.
    rows = [[json.dumps(line[column], ensure_ascii=False)[1:-1] for column in columns] for line in log["audit"]]
    print(json.dumps(log) if arguments.json else harmless(table(columns, rows)) if rows else "Nothing has run yet.")


def usage(arguments: Namespace) -> None:
    report = _call(arguments, "usage", {"days": arguments.days})
    print(json.dumps(report) if arguments.json else usage_table(report["usage"]))


def token_create(arguments: Namespace) -> None:
    scopes = ",".join(arguments.scope).replace(",", " ").split()
    wanted = {"name": arguments.name, "scopes": scopes, "guest": arguments.guest, "same_holder": arguments.same_holder}
    print(_call(arguments, "token_create", wanted)["token"])
    if "bridge" in scopes:
        print(
            "Whoever holds this token can speak as you in chats, with read, write, chat and its other scopes."
            " Commands there need exec, and jobs need cron.",
            file=sys.stderr,
        )


def token_list(arguments: Namespace) -> None:
    tokens = _call(arguments, "token_list")["tokens"]
    rows = [[token["name"], ",".join(token["scopes"]), token["for"], token["created"]] for token in tokens]
    print(table(["name", "scopes", "for", "created"], rows) if rows else "There are no tokens.")


def token_revoke(arguments: Namespace) -> None:
    print(f"Revoked {_call(arguments, 'token_revoke', {'name': arguments.name})['revoked']}.")
