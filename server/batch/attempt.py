"""One try at an item, where the backends are: in the daemon, or on a worker."""

import asyncio
import math
import re
import shlex
from dataclasses import replace

from herma.clients.planner.models.failures import AccountError, ModelError, Stuck
from herma.resources.caller import Caller
from herma.server.batch.item import Item, Outcome
from herma.server.batch.workspace import end_processes, workspace
from herma.server.planning import Planning
from herma.server.site import Site
from herma.tools.execution.commands import Command
from herma.tools.execution.stream import new_mark
from herma.tools.shell import DEFAULT_TIMEOUT_SECONDS
from herma.tools.tasks import see_out
from herma.tools.tool import wish_of

REPLY_CHARACTERS = 30_000  # Linux takes 128 KiB for one variable
KEPT_CHECK_CHARACTERS = 2000
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_STATED_REWARD = re.compile(rf"(?im)^ *reward *[:=] *({_NUMBER}) *(%|/ *[1-9]\d*|)(?: +\(.*\))?[ \r]*$")


async def attempt(site: Site, planning: Planning, item: Item) -> Outcome:
    """Raises only what would stop every other item too."""
    outcome, reply = Outcome(), ""
    async with workspace(site, planning.caller, item) as caller:
        try:
            async with asyncio.timeout(item.timeout):
                reply = await site.turns.plan_here(replace(planning, caller=caller))
        except AccountError:
            raise
        except ModelError as error:
            return {"failed": str(error), "is_lasting": error.is_lasting}
        except Stuck as error:
            outcome["error"] = re.sub(r" Send a message to .*", "", str(error))
        except TimeoutError:
            outcome["error"] = f"It was stopped after {item.timeout:g} s."
        if item.check:
            outcome |= await _check(site, caller, item, reply)
    return outcome


async def _check(site: Site, caller: Caller, item: Item, reply: str) -> Outcome:
    """Only the model's files are left by then, and it could not know the name under which the shell is saved."""
    await end_processes(site, caller)
    given = {"HERMA_PROMPT_ID": item.id, "HERMA_REPLY": reply[-REPLY_CHARACTERS:]}
    exports = shlex.join(f"{name}={value}".replace("\0", "") for name, value in given.items())
    machine, wish = site.machines.get(caller.backend), wish_of(caller, network=item.network)
    command = Command(f"export {exports}\n{item.check}", machine, wish, DEFAULT_TIMEOUT_SECONDS)
    task = site.commands.start(replace(caller, conversation=f"check-{new_mark()}"), command, background=False)
    await see_out(site.store.tasks, task)
    if task.exit_code is None:
        return {"failed": f"Its check did not get to its end. {task.note}", "is_lasting": True}
    # A check that fails may end with whatever the model's program printed.
    reward = 0.0 if task.exit_code else _reward_in(task.output.rstrip())
    return {"reward": reward, "check": site.settings.mask(task.output)[-KEPT_CHECK_CHARACTERS:]}


def _reward_in(output: str) -> float:
    """A warning or a server's last words may follow it. But then the model may have printed it, so 1 is the most."""
    for stated in list(_STATED_REWARD.finditer(output))[-1:]:
        if math.isfinite(reward := float(stated[1]) / float(stated[2].replace("%", "100").lstrip("/") or 1)):
            return reward if stated.end() == len(output) else min(reward, 1.0)
    return 1.0
