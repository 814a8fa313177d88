"""One conversation's tabs, cookies and storage, and the steps that it takes in them."""

import asyncio
import base64
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from playwright.async_api import Browser, Dialog, Download, Error, Page, Request
from playwright.async_api import TimeoutError as TookTooLong

from herma import HermaError
from herma.tools.kept import Text
from herma.tools.tool import Picture
from herma.tools.web.browser import Seen, Step
from herma.tools.web.browser.downloads import Transfer
from herma.tools.web.browser.gate import Gate
from herma.tools.web.browser.snapshot import MARK, MAX_DEPTH, Element, render
from herma.tools.web.http import parse_url
from herma.tools.web.settings import CurrentConfig

MAX_TABS, MAX_NOTES, LOOKS = 12, 5, 3
ELEMENT_SECONDS, DOWNLOAD_SECONDS = 8, 25
QUIET_SECONDS, SETTLE_SECONDS = 0.15, 3
HURRIED_SECONDS = (0.5, 3)
MAX_ELEMENTS, MAX_CHARACTERS = 50_000, 20_000_000
_TOO_LARGE = f"This page is too large for a snapshot, which takes {MAX_ELEMENTS:,} elements. Read it with web_fetch."
_BASE_AND_SIZE = "document.baseURI, document.querySelectorAll('*').length, document.body?.textContent.length ?? 0"
# Chromium says this in a bubble that is no part of the page.
_OBJECTION = "document.activeElement?.matches(':user-invalid') ? document.activeElement.validationMessage : ''"
# A snapshot shows labels, and one option's label may be another's value.
_OPTIONS = "(list, texts) => texts.map(text => [...list.options ?? []].findIndex(option => option.label === text))"
# Styled ones lie under their labels, and a label's middle may be a link.
_IS_TICKED_BY_KEY = "box => box.matches('input:enabled:is([type=checkbox], [type=radio])')"
# Chromium shows a PDF or a picture where it would save any other file.
_SAVE_WHAT_IS_SHOWN = """() => document.contentType.includes("html") || Object.assign(
    document.createElementNS("http://www.w3.org/1999/xhtml", "a"), {href: location, download: ""}).click()"""


@dataclass(frozen=True)
class View:
    """The last snapshot: what references and offsets refer to."""

    page: Page | None = None
    lines: list[str] = field(default_factory=list)
    elements: dict[str, Element] = field(default_factory=dict)
    text: Text = field(default_factory=lambda: Text(b"", "the browser"))
    taken: float = field(default_factory=time.monotonic)

    @property
    def site(self) -> str:
        return re.sub(r"^(\w+://)(?:[^/@]*@)?([^/?#]*).*", r"\1\2", self.text.source)


class Session:
    def __init__(self, config: CurrentConfig, folder: Path) -> None:
        self.view = View()
        self.used = time.monotonic()
        self._config = config
        self._folder = folder
        self._gate = Gate(config, self._note)
        self._lock = asyncio.Lock()
        self._tabs: list[Page] = []  # the one in front comes last
        self._notes: list[str] = []
        self._acted_on: set[str] = set()
        self._step: Step | None = None
        self._requests: set[Request] = set()
        self._last_traffic = 0.0
        self._transfer: Transfer | None = None

    @property
    def is_idle(self) -> bool:
        return not self._lock.locked() and time.monotonic() > self.used + self._config().browser.idle_seconds

    async def start(self, browser: Browser) -> None:
        try:
            self._context = await browser.new_context(
                proxy={"server": await self._gate.open(), "bypass": "<-loopback>"}
            )
        except BaseException:
            self._gate.close()
            raise
        self._context.set_default_timeout(1000 * ELEMENT_SECONDS)
        self._context.on("page", self._on_page)
        self._context.on("dialog", self._on_dialog)
        self._context.on("request", lambda request: self._on_traffic(request, is_over=False))
        self._context.on("requestfinished", lambda request: self._on_traffic(request, is_over=True))
        self._context.on("requestfailed", lambda request: self._on_traffic(request, is_over=True))

    async def close(self) -> None:
        self._gate.close()
        with suppress(Exception):  # Chromium or its driver may be gone already
            await self._context.close()

    def element(self, ref: str) -> Element:
        if ref not in self.view.elements:
            raise HermaError(f"The last snapshot has no element {ref!r}. Give a `ref` from it, such as e5.")
        return self.view.elements[ref]

    def needs_consent(self, step: Step) -> bool:
        if not step.is_on_element or self.view.site in self._acted_on:
            return False
        return not (self.element(step.ref).is_link and step.action in ("click", "download") and not step.confirm)

    async def do(self, step: Step, project: Path, page_bytes: int) -> Seen:
        async with self._lock:
            self._step = step
            try:
                return await self._answer(step, project, page_bytes)
            except Error as error:
                await self._settle()  # Chromium's error page is on its way, and would cut the next step short
                raise HermaError(self._explain(step, error)) from None
            finally:
                self._step, self.used = None, time.monotonic()

    async def _answer(self, step: Step, project: Path, page_bytes: int) -> Seen:
        if step.action == "look" and step.offset:
            return cast(Seen, await self.view.text.page(page_bytes, step.offset, step.text))
        if step.action == "download":
            return await self._download(step, project)
        await self._act(step)
        await self._settle()
        if not self._tabs:
            self.view = View()
            return self._with_news({"text": "No tab is open.", "outside": "the browser"})
        if step.action == "screenshot":
            page = self._front()
            data = base64.b64encode(await page.screenshot(type="jpeg", quality=80)).decode()
            return self._with_news(
                {"text": "", "outside": page.url, "_pictures": [Picture(mime="image/jpeg", data=data)]}
            )
        before, self.view = self.view, await self._look_when_still()
        shown = _changes(before, self.view) if step.is_on_element or step.action == "scroll" else None
        if not shown or len(shown.data) > page_bytes:
            shown = self.view.text
        sought = step.text if step.action == "look" else ""
        return self._with_news(cast(Seen, await shown.page(page_bytes, find=sought)))

    async def _act(self, step: Step) -> None:
        if step.is_on_element:
            try:
                await self._use_element(step)
            except TookTooLong:  # it has not failed if only the page that it leads to is slow
                if not any(each.is_navigation_request() and not each.frame.parent_frame for each in self._requests):
                    raise
        elif step.action == "open" or (step.url and step.action in ("tab", "download")):
            await self._open(str(parse_url(step.url)), in_new_tab=step.action == "tab")
        elif step.url:
            raise HermaError(f"{step.action} takes no `url`. Use open first.")
        elif step.action == "tab":
            self._tabs.remove(page := self._numbered(step.tab))
            self._tabs.append(page)
            await page.bring_to_front()
        elif step.action == "close":
            await self._numbered(step.tab).close()
        elif step.action == "back":
            await self._front().go_back(wait_until="commit")
        elif step.action == "scroll":
            await self._front().mouse.move(640, 360)
            await self._front().mouse.wheel(0, -600 if step.text.lower() == "up" else 600)

    async def _open(self, url: str, *, in_new_tab: bool) -> None:
        page = self._tabs[-1] if self._tabs and not in_new_tab else await self._context.new_page()
        try:
            reply = await page.goto(url, wait_until="domcontentloaded", timeout=1000 * self._config().timeout)
        except Error as error:
            if "Download is starting" in error.message:
                return
            raise
        if reply and not reply.ok:
            self._note(f"The site answered with HTTP {reply.status}.")
        elif reply and "pdf" in reply.headers.get("content-type", ""):
            self._note("This is a PDF. To read it, download it.")

    async def _use_element(self, step: Step) -> None:
        self.element(step.ref)
        assert self.view.page
        if step.judged_on not in (None, self.view.taken):
            raise HermaError("Another step changed the page while this one waited. Look again.")
        # A reference dies with its document, so what was allowed for one site cannot land on another.
        if not await (target := self.view.page.locator(f"aria-ref={step.ref}")).count():
            raise HermaError(f"The page has changed, and {step.ref} is gone. Look again.")
        if self.needs_consent(step):
            self._acted_on.add(self.view.site)
        if step.action == "type":
            await target.fill(step.text)
        elif step.action == "select":
            found = await target.evaluate(_OPTIONS, texts := step.text.split("\n"))
            await (target.select_option(texts) if -1 in found else target.select_option(index=found))
        elif step.action != "press":
            await (target.press("Space") if await target.evaluate(_IS_TICKED_BY_KEY) else target.click())
        elif re.fullmatch(r"\w+|Shift\+(Tab|Enter)", step.text):  # no shortcuts: all sessions share one clipboard
            await target.press(step.text)
        else:
            raise HermaError("Give one key as `text`, such as Enter, Escape, Tab or ArrowDown.")

    async def _download(self, step: Step, project: Path) -> Seen:
        if step.ref or step.url:
            await self._replace_transfer(None)
            await self._act(step)
            await self._settle()
        if not self._transfer:
            await self._front().evaluate(_SAVE_WHAT_IS_SHOWN)
        deadline = time.monotonic() + ELEMENT_SECONDS
        while not self._transfer and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        if not (transfer := self._transfer):
            raise HermaError("No download has started. Give the `ref` of its link or button, or the file's `url`.")
        self._notes.clear()
        seen: Seen = {"text": "", "outside": self.view.text.source}
        if not (await asyncio.wait([transfer.ended], timeout=DOWNLOAD_SECONDS))[0]:
            return {**seen, "text": "It is still loading. Call download again, with no `ref` or `url`."}
        path = await transfer.save(project)
        if self._transfer is transfer:
            await self._replace_transfer(None)
        return {**seen, "text": f"Saved {path.stat().st_size:,} bytes.", "path": str(path)}

    async def _settle(self) -> None:
        """Until the requests that the step caused are over. Some never are, so those are not waited for twice."""
        self._last_traffic = started = time.monotonic()
        while (now := time.monotonic()) < started + SETTLE_SECONDS and (
            self._requests or now < self._last_traffic + QUIET_SECONDS
        ):
            await asyncio.sleep(0.02)
        if any(request.method != "GET" and not request.is_navigation_request() for request in self._requests):
            self._note("The page has sent something, and has no answer yet. Look again before you repeat the step.")
        self._requests.clear()

    async def _look_when_still(self) -> View:
        """If the page moves on during a look, it is unknown whose elements were seen."""
        for _ in range(LOOKS):
            try:
                view = await self._look(page := self._front())
                if view.text.source == page.url:
                    return view
            except Error as error:
                if "context was destroyed" not in error.message:
                    raise
            await self._settle()
        raise HermaError("The step was taken, but the page keeps changing its address. Look again.")

    async def _look(self, page: Page) -> View:
        url = page.url
        base, count, length, objection = await page.evaluate(f"[{_BASE_AND_SIZE}, {_OBJECTION}]")
        is_too_large = count > MAX_ELEMENTS or length > MAX_CHARACTERS
        blocks = {} if is_too_large else await page.evaluate(MARK)
        tree = [_TOO_LARGE] if is_too_large else await _tree_of(page, self._config().timeout)
        lines, elements = render(tree, base, blocks)
        lines[:0] = [
            f"Title: {await page.title()}",
            *[f"The field in focus is not valid: {objection}"] * bool(objection),
        ]
        return View(page, lines, elements, Text("\n".join(lines).encode(errors="replace"), url))

    def _front(self) -> Page:
        if not self._tabs:
            raise HermaError("No tab is open. Start with open.")
        return self._tabs[-1]

    def _numbered(self, number: int) -> Page:
        if number > len(self._context.pages):
            raise HermaError(f"There is no tab {number}: {len(self._context.pages)} are open.")
        return self._context.pages[number - 1] if number else self._front()

    def _with_news(self, seen: Seen) -> Seen:
        if len(pages := self._context.pages) > 1:
            marks = {self._front(): " (in front)"}
            seen["tabs"] = "\n".join(f"{n}: {page.url[:200]}{marks.get(page, '')}" for n, page in enumerate(pages, 1))
        if note := " ".join([*self._notes, seen.get("note", "")]).strip():
            seen["note"] = note
        self._notes.clear()
        return seen

    def _explain(self, step: Step, error: Error) -> str:
        """An error is not marked as outside content, so it has none of Playwright's log, which quotes the page."""
        notes, self._notes = self._notes, []
        if code := re.search(r"net::(ERR_\w+)", error.message):
            reasons = [note for note in notes if not note.startswith("The page")] if "SOCKS" in code[1] else []
            return reasons[-1] if reasons else f"The page did not load: {code[1]}."
        causes = {
            "did not find some options": "there is no such option",
            "intercepts pointer events": "another element covers it",
            "is not enabled": "it is disabled",
            "is not editable": "it is read-only",
            "is not a": "it is the wrong kind of element",
            "Malformed value": "the field wants another format, such as 2026-05-04 or 09:30",
            "Unknown key": "there is no such key",
            "Timeout": "the page did not respond in time",
            "crashed": "the tab has crashed, so close it",
            "has been closed": "the tab is closed",
        }
        cause = next((cause for sign, cause in causes.items() if sign in error.message), "the page did not accept it")
        return f"{step.action} {step.ref}".strip() + f" failed: {cause}. Look at the page before trying again."

    def _note(self, note: str) -> None:
        self._notes = [*(each for each in self._notes if each != note), note][-MAX_NOTES:]

    def _on_traffic(self, request: Request, *, is_over: bool) -> None:
        (self._requests.discard if is_over else self._requests.add)(request)
        self._last_traffic = time.monotonic()

    async def _on_page(self, page: Page) -> None:
        self._tabs.append(page)
        page.on("close", lambda page: self._tabs.remove(page))
        page.on("download", self._on_download)
        if len(self._tabs) > MAX_TABS:
            self._note(f"The tab that was used longest ago was closed, since {MAX_TABS} is the limit.")
            with suppress(Error):
                await self._tabs[-MAX_TABS - 1].close()

    async def _on_dialog(self, dialog: Dialog) -> None:
        accepts = ((step := self._step) and step.confirm) or dialog.type in ("alert", "beforeunload")
        answer = "" if accepts else " It was cancelled: repeat the step with `confirm` to accept."
        self._note(f"The page showed a dialog: {dialog.message[:300]!r}.{answer}")
        with suppress(Error):
            await (dialog.accept((step and step.text) or dialog.default_value) if accepts else dialog.dismiss())

    async def _on_download(self, download: Download) -> None:
        transfer = Transfer(download, self._folder, self._config().browser.download_megabytes)
        self._note(f"The page offers the file {transfer.name}. To save it, call download with no `ref` or `url`.")
        await self._replace_transfer(transfer)

    async def _replace_transfer(self, transfer: Transfer | None) -> None:
        old, self._transfer = self._transfer, transfer
        if old:
            await old.discard()


async def _tree_of(page: Page, seconds: float) -> Any:
    """Playwright spends all the time that it is given on a frame that never loads, and then leaves it out."""
    for hurried in HURRIED_SECONDS if any(not frame.url for frame in page.frames) else ():
        with suppress(TookTooLong):
            return await page.aria_snapshot_json(mode="ai", depth=MAX_DEPTH, timeout=1000 * hurried)
    return await page.aria_snapshot_json(mode="ai", depth=MAX_DEPTH, timeout=1000 * seconds)


def _changes(before: View, now: View) -> Text | None:
    """The new lines, if the page is mostly as it was."""
    old, new = Counter(before.lines), Counter(now.lines)
    added, gone = new - old, old - new
    if (before.page, before.text.source) != (now.page, now.text.source) or (added + gone).total() > new.total():
        return None
    was, has_become = ([line for line in view.lines if old[line] == new[line]] for view in (before, now))
    if was != has_become:  # lines have moved, as when a table is sorted
        return None
    text = "\n".join(line for line in now.lines if line in added)
    note = f"Only new lines are shown, and {gone.total()} are gone. look shows all."
    return Text(text.encode(errors="replace"), now.text.source, "Nothing changed." if old == new else note)
