"""Who takes a turn: from a caller, a brief and the roster to its model, tools, backend and role."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from herma import HermaError
from herma.resources.caller import Caller
from herma.server import models, policy
from herma.server.agents.roster import Agent
from herma.server.config import AgentConfig, Config
from herma.tools.tool import Brief, Tool

_RETURN_TASKS = {"shell", "run_python", "delegate"}


@dataclass(frozen=True)
class Part:
    caller: Caller
    agent: Agent | None
    skills: tuple[str, ...]

    @property
    def role(self) -> str:
        return self.agent.role if self.agent else ""


def cast(caller: Caller, brief: Brief, agent: Agent | None, config: Config, tools: Mapping[str, Tool]) -> Part:
    """Rights only ever shrink here. A backend is no right: what needs consent there is still asked about."""
    own = agent.settings if agent else AgentConfig()
    if model := brief.model or own.model:
        model = models.full_name(config, model, f"The model {model!r} cannot be used")
        models.endpoint(config, model)
    usable = {name for name, tool in tools.items() if tool.audience == "all" and policy.may_use(caller, tool)}
    limited = caller.tools
    if agent and own.tools is not None:
        _require_among(own.tools, [name for name in tools if tools[name].audience == "all"], f"{agent.name}'s `tools`")
        limited = _with_task(own.tools) & usable
    if brief.tools:
        _require_among(brief.tools, usable, "`tools`")
        if agent and limited is not None and limited.isdisjoint(brief.tools):
            raise HermaError(f"{agent.name} has none of these `tools`, only: {', '.join(sorted(limited)) or 'none'}.")
        limited = _with_task(brief.tools) & (usable if limited is None else limited)
    if caller.depth > config.limits.subagent_depth:
        raise HermaError(f"No subagent was started, as limits.subagent_depth is {config.limits.subagent_depth}.")
    if caller.depth == config.limits.subagent_depth:
        limited = frozenset(usable if limited is None else limited) - {"delegate"}
    caller = replace(caller, tools=limited, model=model or caller.model, backend=own.backend or caller.backend)
    return Part(caller, agent, brief.skills or tuple(own.skills))


def _with_task(tools: Collection[str]) -> frozenset[str]:
    """Without `task`, whatever outlasts a call could not be followed."""
    return frozenset([*tools, "task"] if _RETURN_TASKS.intersection(tools) else tools)


def _require_among(wanted: Collection[str], usable: Collection[str], where: str) -> None:
    if unknown := [name for name in wanted if name not in usable]:
        raise HermaError(f"{where} names {unknown[0]!r}, which is not among: {', '.join(sorted(usable))}.")
