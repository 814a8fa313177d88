"""An item in the daemon: its rights, its share of the run's budget, and where it runs."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.grants import NETWORK
from herma.resources.tasks import Task
from herma.resources.usage import Budget, Cap
from herma.server import models
from herma.server.batch.attempt import attempt
from herma.server.batch.item import Item, Terms
from herma.server.batch.recorder import Recorder
from herma.server.site import Site
from herma.tools.execution.stream import new_mark
from herma.tools.tasks import see_out

USUAL_TOOLS = ("shell", "file_read", "file_write", "file_edit")
KEPT_RUNS = 64


async def run_item(site: Site, starter: Caller, item: Item, terms: Terms) -> dict[str, Any]:
    caller, budget = _caller(site, starter, item, terms), _budget(terms)
    item = replace(item, timeout=item.timeout or site.settings.current().limits.subagent_seconds)
    result: dict[str, Any] = {}

    async def work(task: Task) -> None:
        await site.turns.check_caps(budget)
        recorder = Recorder(site, replace(caller, turn=task.id), item, budget, terms.max_steps)
        if site.workers.is_on:
            outcome = await site.workers.desk.try_item(task, recorder.begin, item)
        else:
            outcome = await attempt(site, recorder.begin(), item)
        result.update(outcome if "failed" in outcome else {"record": await recorder.record(outcome)})

    await see_out(site.store.tasks, task := site.store.tasks.start(caller, "turn", item.prompt, work))
    if task.state != "done":
        raise HermaError(task.note.replace("--max_", "--max-"))
    return result


@lru_cache(KEPT_RUNS)
def _budget(terms: Terms) -> Budget:
    """A person started it, so it leaves the jobs' daily cap alone."""
    cap = Cap(terms.max_tokens, terms.max_usd, "The batch's", "--max")
    budget = Budget([cap], is_unattended=False, is_background=True, tokens=terms.spent_tokens, _usd=terms.spent_usd)
    budget.assumed_usd = terms.assumed_usd
    return budget


def _caller(site: Site, starter: Caller, item: Item, terms: Terms) -> Caller:
    """With a space of its own, and with no tool that reaches memory, skills, jobs or people."""
    usable = {
        name: tool
        for name, tool in site.door.tools.items()
        if site.works_on_backends(name)
        or (item.network and tool.audience == "all" and tool.open_world and tool.effect == "reads")
    }
    wanted = USUAL_TOOLS if terms.tools is None else terms.tools
    if unknown := [name for name in wanted if name not in usable and name != "task"]:
        more = "" if item.network else " With --network, it can also have those that read the web."
        raise HermaError(f"A batch cannot have the tool {unknown[0]!r}. It can have: {', '.join(usable)}.{more}")
    for scope in (scopes := {"exec", "chat", *(usable[name].scope or "exec" for name in wanted if name in usable)}):
        starter.require(scope, "This batch")
    config = site.settings.current()
    if not (model := terms.model or config.model):
        raise HermaError("No model is set. Run `herma model` to choose one, or add --model.")
    return replace(
        starter,
        scopes=frozenset(scopes),
        conversation=(name := f"batch-{new_mark()}"),
        space=name,
        source="batch",
        consent="given" if starter.consent == "given" else "nobody",
        tools=frozenset([*wanted, "task"] if wanted else ()),
        grants=frozenset([NETWORK] * item.network),
        model=models.full_name(config, model, f"The model {model!r} cannot be used"),
    )
