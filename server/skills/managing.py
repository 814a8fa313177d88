"""The unlisted calls behind `herma skills`. Most give the text that their command prints."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from herma import HermaError
from herma.clients.tables import table
from herma.resources.database import iso_time
from herma.resources.disk import replace_file
from herma.skills import document, folder, sources
from herma.skills.finder import Finder
from herma.skills.folder import MAIN
from herma.skills.keeper import Keeper
from herma.skills.library import Library
from herma.skills.shelf import Skill
from herma.skills.versions import Change, diff
from herma.skills.watch import Watch
from herma.tools.tool import Call, Tool, unlisted, wish_of

Result = dict[str, Any]


@dataclass(frozen=True)
class Managing:
    library: Library
    finder: Finder
    keeper: Keeper
    watch: Watch

    def tools(self) -> list[Tool]:
        return unlisted("local", *(getattr(self, name) for name in dir(self) if name.startswith("skills_")))

    async def skills_list(self, call: Call) -> Result:
        """Every skill, with its standing and uses."""
        catalog, uses, versions = (
            await self.library.catalog(call.caller),
            await self.watch.uses(),
            self.library.versions,
        )

        def listed(skill: Skill) -> Result:
            marks = {"pinned": skill.key in versions.pinned, "proposal": skill.key in versions.proposals}
            marks["hidden"] = catalog.get(skill.name, skill).folder != skill.folder
            return asdict(skill) | marks | {"folder": str(skill.folder), "uses": uses.get(skill.key, {})}

        skills = await asyncio.to_thread(self.library.everything, call.caller)
        shown = await asyncio.to_thread(lambda: list(map(listed, self.library.as_shown(skills))))
        return {"skills": shown, "gaps": await asyncio.to_thread(self.library.gaps, call.caller)}

    async def skills_show(self, call: Call, name: str) -> Result:
        """A skill's SKILL.md, and the names of its files."""
        (skill,) = await asyncio.to_thread(self.library.as_shown, [await self.library.find(call.caller, name)])
        files = await asyncio.to_thread(folder.read, skill.folder)
        main = files.get(MAIN, b"").decode("utf-8-sig", "replace")
        return {"text": f"{skill.status}. {skill.reason}\n{skill.folder}: {', '.join(files)}\n\n{main}"}

    async def skills_install(self, call: Call, path: str, source: str, is_approved: bool) -> Result:
        """Copy a folder in. Unless the owner has seen it, it replaces nothing, and an installer makes it a draft."""
        files = await asyncio.to_thread(folder.conforming, Path(path))
        skill = await self.keeper.target(call.caller, document.parse(files[MAIN], "").name, in_home=True)
        if not is_approved and (skill.digest or skill.status == "broken" or skill.key in self.library.versions.latest):
            return {"status": "known"}
        text = b"\n".join(files.values()).decode(errors="replace")
        before = await asyncio.to_thread(folder.read, skill.folder)
        files |= {name: data for name, data in before.items() if folder.holds_keys(name)}  # an update keeps the owner's
        change = Change(files, "owner", "trusted", call.store.mask(f"It came from {source}."))
        if not is_approved and (line := await asyncio.to_thread(sources.installer_in, text)):
            change = Change(files, "owner", "draft", f"{change.reason} It runs what it downloads: `{line[:80]}`.")
        await self.keeper.change(skill, change)
        return {"status": change.status}

    async def skills_export(self, call: Call, name: str, path: str) -> Result:
        """Write a skill as a zip file, or as a folder inside the given one."""
        skill = await self.library.find(call.caller, name)
        return {"text": await asyncio.to_thread(_export, skill, Path(path), call.store.mask)}

    async def skills_history(self, call: Call, name: str) -> Result:
        """A skill's versions, oldest first."""
        rows = []
        originals: dict[int | None, int] = {}  # only an undo has the parent of an earlier version
        for number, each in enumerate(await self.keeper.history(await self._with_history(call, name)), 1):
            original = originals.setdefault(each.parent, number)
            why = each.reason if original == number else f"Undone to version {original}."
            rows.append([str(number), iso_time(each.time), each.author, each.status if each.digest else "removed", why])
        return {"text": table(["version", "time", "by", "status", "why"], rows)}

    async def skills_diff(self, call: Call, name: str, version: int = 0) -> Result:
        """What a version changed; by default, the latest."""
        ids = [None, *(each.id for each in await self.keeper.history(await self._with_history(call, name)))]
        if not 0 < (number := version or len(ids) - 1) < len(ids):
            raise HermaError(f"There is no such version. `herma skills history {name}` lists them.")
        before, after = [await self.library.versions.files(each) for each in ids[number - 1 : number + 1]]
        return {"text": await asyncio.to_thread(diff, before, after) or "Its files did not change."}

    async def skills_undo(self, call: Call, name: str, version: int = 0) -> Result:
        """Go back one change, or to a version."""
        return {"text": await self.keeper.restore(await self._with_history(call, name), version)}

    async def skills_pin(self, call: Call, name: str, off: bool = False) -> Result:
        """Have Herma only propose changes to a skill, and never retire it."""
        await self.library.versions.pin((await self.library.find(call.caller, name)).key, is_pinned=not off)
        return {"text": f"{'Unpinned' if off else 'Pinned'} {name}."}

    async def skills_remove(self, call: Call, name: str, erase: bool = False) -> Result:
        """Take a skill out of Herma's home. Its history stays, unless it is erased."""
        skill = await (self._with_history(call, name) if erase else self.library.find(call.caller, name))
        if skill.origin != "home" and not erase:
            raise HermaError(f"{skill.name} lies in {skill.folder}, and only those in Herma's home can be removed.")
        await self.keeper.remove(skill, erase=erase)
        if not erase:
            return {"text": f"Removed {name}. `herma skills undo {name}` brings it back."}
        if skill.origin == "home":
            left = await call.services.machines.erase_copies(wish_of(call.caller), folder.copy_prefix(skill.name))
            note = f" A copy stays on what could not be reached: {', '.join(left)}." if left else ""
            return {"text": f"Erased {name} and its history.{note}"}
        return {"text": f"Erased the history of {name}. Its files stay in {skill.folder}."}

    async def skills_index(self, call: Call) -> Result:
        """Wait until every skill has its vector."""
        await self.finder.search(call.caller, "", 1, None)
        return {}

    async def skills_pending(self, call: Call, name: str) -> Result:
        """What waits for the owner's word on a skill: a proposed change, or the whole of it."""
        skill = await self._awaiting(call, name)
        about = f"{skill.name} is {skill.status}. {skill.reason}"
        before, after = {}, await asyncio.to_thread(folder.read, skill.folder)
        if proposal := self.library.versions.proposals.get(skill.key):
            before, after = after, await self.library.versions.files(proposal.id)
            about = f"A proposed change to {skill.name}, which would be {proposal.status}. {proposal.reason}"
            if proposal.parent != (await self.keeper.history(skill))[-1].id:
                about += " The skill has changed since, and accepting undoes that."
        return {"text": f"{about}\n{await asyncio.to_thread(diff, before, after)}", "shown": folder.digest(after)}

    async def skills_decide(self, call: Call, name: str, shown: str, accept: bool) -> Result:
        """Accept or turn down what `skills_pending` showed."""
        skill = await self._awaiting(call, name)
        if accept:
            await self.keeper.accept(skill, shown)
        elif skill.key in self.library.versions.proposals:
            await self.library.versions.drop_proposal(skill.key)
        elif skill.origin == "home" and skill.status == "draft":
            await self.keeper.remove(skill)
        elif skill.origin == "project":
            files = await asyncio.to_thread(folder.read, skill.folder)
            await self.keeper.change(skill, Change(files, "owner", "retired", "You turned it down."))
        return {"text": "Accepted." if accept else "Turned down."}

    async def _awaiting(self, call: Call, name: str) -> Skill:
        """It may be a project's skill that one of the same name hides."""
        found = await self.library.find(call.caller, name)
        for skill in (found, *await asyncio.to_thread(self.library.everything, call.caller)):
            is_waiting = skill.key in self.library.versions.proposals or skill.status in ("draft", "retired")
            if skill.name == found.name and is_waiting:
                return skill
        raise HermaError(f"Nothing about {found.name} waits for you.")

    async def _with_history(self, call: Call, name: str) -> Skill:
        """It may have been removed."""
        if document.slug(name) not in self.library.versions.latest:
            await self.library.find(call.caller, name)
        return await self.keeper.target(call.caller, name)


def _export(skill: Skill, path: Path, mask: Callable[[str], str]) -> str:
    if path.suffix.lower() in (".tar", ".tgz", ".gz", ".xz", ".bz2"):
        raise HermaError("A skill is exported as a .zip file, or into a folder.")
    files, is_archive = folder.conforming(skill.folder), path.suffix.lower() in (".zip", ".skill")
    remarks = []
    for name, data in list(files.items()):
        if folder.holds_keys(name):
            del files[name]
            remarks.append(f"{name} is left out, as it may hold keys.")
        elif b"\0" not in data and sources.secret_lines(data.decode(errors="replace"), mask):
            remarks.append(f"{name} seems to hold a key. Look at it before you share this.")
    if (target := path if is_archive else path / skill.name).exists():
        raise HermaError(f"{target} exists. Move it away, or name another place.")
    try:
        if is_archive:
            replace_file(target, folder.pack(files, f"{skill.name}/"))
        else:
            folder.write(target, files)
    except OSError as error:
        raise HermaError(f"Cannot write {target}: {error.strerror}.") from error
    return "\n".join([f"Wrote {target}.", *remarks])
