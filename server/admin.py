"""The unlisted calls behind `herma status`, `token`, `approve`, `rule`, `audit`, `usage`, `export` and `/model`."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from typing import Annotated, Any

from herma import HermaError, __version__
from herma.resources.database import iso_time
from herma.server import models
from herma.server.agents.roster import Roster
from herma.server.feature import Feature
from herma.server.site import Site
from herma.tools.tool import Call, Tool, about, unlisted

Result = dict[str, Any]


class Admin(Feature):
    def __init__(self, site: Site, url: str | None, problems: Callable[[], list[str]]) -> None:
        super().__init__(site)
        self._problems = problems
        self._url = url
        self._started = time.time()

    def tools(self) -> list[Tool]:
        return [
            *unlisted("local", self.status, self.planner_schemas, database_check, rule_list, rule_remove, audit),
            *unlisted("local", token_create, token_list, token_revoke),
            *unlisted("chat", self.model_get),
            *unlisted("all", self.model_set),
            *unlisted("read", usage),
            *unlisted(None, approvals, approve),
        ]

    async def status(self, call: Call) -> Result:
        """The daemon's health."""
        problems = list(filter(None, [call.store.database.damage, call.store.database.refusal]))
        problems += self._problems()
        try:
            Roster(self._settings).all()  # which reads the settings too
        except HermaError as error:
            problems.append(str(error))
        journal = [] if call.store.database.damage else await call.store.database.rows("PRAGMA journal_mode")
        return {
            "pid": os.getpid(),
            "healthy": not problems,
            "problems": problems,
            "version": __version__,
            "started": iso_time(self._started),
            "url": self._url,
            "model": self._settings.last_valid().model,
            "tasks": len(call.store.tasks.live),
            "approvals": len(call.store.approvals.pending),
            "sqlite": sqlite3.sqlite_version,
            "journal_mode": journal[0][0] if journal else None,
        }

    async def model_get(self, call: Call) -> Result:
        """The model in use, if any."""
        return {"model": self._settings.current().model}

    async def model_set(self, call: Call, model: str) -> Result:
        """Switch the model, from the next model call on."""
        return {"model": await asyncio.to_thread(models.switch, self._settings.home, model)}

    async def planner_schemas(self, call: Call) -> Result:
        """The schemas of the planner's tools, and the names of those that the owner's turns are usually offered."""
        offered = [each for each in self._site.door.signatures.values() if each.tool.audience == "all"]
        return {
            "schemas": [
                {"name": each.tool.name, "description": each.tool.description, "parameters": each.offer.input_schema}
                for each in offered
            ],
            "usual": [each.tool.name for each in offered if each.tool.is_set_up() and not each.tool.is_rare],
        }


async def database_check(call: Call) -> Result:
    """Read every page of the database, and fail if one is damaged."""
    await call.store.database.check()
    return {"sound": True}


async def usage(call: Call, days: Annotated[float, about("How far back", gt=0)] = 30) -> Result:
    """Tokens and cost, by source and model."""
    if not call.caller.is_owner:
        raise HermaError("Only the owner may see the usage.")
    return {"usage": await call.store.usage.report(time.time() - days * 86400)}


async def approvals(call: Call) -> Result:
    """The questions that wait for this caller's answer."""
    pending = [
        approval for approval in call.store.approvals.pending.values() if approval.may_be_answered_by(call.caller)
    ]
    return {"approvals": [{"id": a.id, "task": a.task.id, "question": a.question, "always": a.always} for a in pending]}


async def approve(call: Call, id: str, allow: bool, always: bool = False, text: str = "") -> Result:
    """Answer a question."""
    approval = await call.store.approvals.answer(call.caller, id, allow=allow, always=always, text=text)
    return {"question": approval.question, "always": approval.always if allow and always else ""}


async def rule_list(call: Call) -> Result:
    """What is allowed for good."""
    return {"rules": [{"id": number, **rule._asdict()} for rule, number in call.store.rules.ids.items()]}


async def rule_remove(call: Call, id: int) -> Result:
    """Have it asked about again."""
    if not (rule := next((rule for rule, number in call.store.rules.ids.items() if number == id), None)):
        raise HermaError(f"There is no rule {id}. `herma rule list` lists them.")
    await call.store.rules.remove([rule])
    call.store.audit.add(call.caller, "rule", rule.backend, rule.subject, "removed")
    return rule._asdict()


async def audit(call: Call, limit: Annotated[int, about("How many lines", ge=1, le=10**6)] = 50) -> Result:
    """The end of the audit log."""
    return {"audit": await call.store.audit.recent(limit)}


async def token_create(
    call: Call, name: str, scopes: list[str], guest: bool = False, same_holder: bool = False
) -> Result:
    """Make a bearer token. It is shown this once."""
    return {"token": await call.store.tokens.create(name, scopes, guest=guest, same_holder=same_holder)}


async def token_list(call: Call) -> Result:
    """The tokens, without their secrets."""
    return {
        "tokens": [
            {"name": token.name, "scopes": sorted(token.scopes), "for": token.space, "created": iso_time(token.created)}
            for token in call.store.tokens.all()
        ]
    }


async def token_revoke(call: Call, name: str) -> Result:
    """End a token, and the work that it has running."""
    await call.store.tokens.revoke(name)
    running = [task for task in call.store.tasks.live.values() if task.caller == f"token:{name}"]
    await asyncio.gather(*map(call.store.tasks.cancel, running))
    return {"revoked": name}
