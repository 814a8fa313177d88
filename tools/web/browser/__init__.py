"""The `browser` tool. But for `link`, the modules beside this one run only in the browser's process."""

import asyncio
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, Literal, NotRequired, cast
from weakref import WeakKeyDictionary

from herma import HermaError
from herma.resources.approvals import Question
from herma.resources.rules import Rule
from herma.tools.kept import Page
from herma.tools.tool import ANY_LENGTH, Arguments, Call, Picture, Tool, about
from herma.tools.web.browser.link import Link
from herma.tools.web.settings import CurrentConfig

Action = Literal[
    "open", "look", "click", "type", "select", "press", "scroll", "back", "tab", "close", "screenshot", "download"
]
SHOWN_CHARACTERS = 500
STEP_SECONDS = 40


class Seen(Page):
    tabs: NotRequired[str]
    path: NotRequired[str]
    _pictures: NotRequired[list[Picture]]


@dataclass(frozen=True)
class Step:
    action: Action
    url: str
    ref: str
    text: str
    tab: int
    offset: int
    confirm: bool
    judged_on: float | None = None
    """When the snapshot was taken that decided whether to ask. On any other, `ref` may mean something else."""

    @property
    def is_on_element(self) -> bool:
        return self.action in ("click", "type", "select", "press") or (self.action == "download" and bool(self.ref))


class Browser:
    def __init__(self, config: CurrentConfig, env: Mapping[str, str]) -> None:
        self._config = config
        self._env = env
        self._link: Link | None = None
        self._starting = asyncio.Lock()
        self._judged_on: WeakKeyDictionary[Call, float] = WeakKeyDictionary()

    def tool(self) -> Tool:
        return Tool(
            self.browser,
            "exec",
            "changes",
            open_world=True,
            asks=self._ask_to_act,
            remembered="call only",
            is_rare=True,
            is_set_up=_is_installed,
        )

    async def browser(
        self,
        call: Call,
        action: Action,
        url: Annotated[str, about("For open, for tab (a new one), or for download")] = "",
        ref: Annotated[str, about("An element of the last snapshot, such as e5")] = "",
        text: Annotated[
            str, about("What to type or look for, options (one a line), or a key such as Enter"), ANY_LENGTH
        ] = "",
        tab: Annotated[int, about("The number of the tab to switch to, or to close", ge=0)] = 0,
        offset: Annotated[int, about("With look: read on in the last snapshot", ge=0)] = 0,
        confirm: Annotated[bool, about("Answer OK, or with `text`, if the page asks about this step")] = False,
    ) -> Seen:
        """Use a real web browser, for a website or page that needs JavaScript: to sign in (log in, login), click, fill
        in a form, take a screenshot or download a file. Each action returns a snapshot, with a ref for each element."""
        if not _is_installed():
            raise HermaError(f"The browser needs its extra: run `{sys.executable} -m pip install 'herma[browser]'`.")
        async with self._starting:
            if not (self._link and self._link.is_open):
                self._link = await Link.start(self._config)
        step = Step(action, url, ref, text, tab, offset, confirm, self._judged_on.get(call))
        places = {"project": call.caller.project, "downloads": call.store.home / "browser"}
        seen = await self._send(call, "do", step, page_bytes=call.caller.page_bytes, env=dict(self._env), **places)
        return cast(Seen, seen)

    async def close_at_the_end(self) -> None:
        try:
            await asyncio.Future()
        finally:
            if self._link:
                await self._link.close()

    async def _send(self, call: Call, verb: str, step: Step, **more: object) -> Any:
        assert self._link
        name = repr((call.caller.name, call.caller.conversation))
        try:
            async with asyncio.timeout(STEP_SECONDS):
                return await self._link.ask(verb, name=name, step=vars(step), **more)
        except TimeoutError:
            raise HermaError(f"The browser gave no answer in {STEP_SECONDS} s. Try look, or close the tab.") from None

    async def _ask_to_act(self, call: Call, arguments: Arguments) -> Question | None:
        """Reading and following links are free. Typing and pressing can send things, so each site is asked about."""
        step = Step(**arguments)
        is_open = self._link and self._link.is_open
        judged = await self._send(call, "judge", step) if is_open else None
        self._judged_on[call], site, label = judged or (0, "", "")
        if not label:
            return None
        text = f" with {step.text[:SHOWN_CHARACTERS]!r}" if step.text else ""
        first = f"{step.action} on {label[:SHOWN_CHARACTERS]}{text}"
        ask = f"Let the browser type, click and send forms on {site} in this conversation?\nFirst: {first}"
        return Question(ask, "browser", (Rule("browser", "site", site),))


def _is_installed() -> bool:
    return find_spec("playwright") is not None
