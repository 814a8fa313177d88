"""Changing skills. Each change is stored as a version before it reaches the disk, and so can be undone."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from herma import HermaError
from herma.resources.caller import Caller
from herma.skills import folder
from herma.skills.attic import Attic
from herma.skills.document import slug
from herma.skills.library import Library
from herma.skills.shelf import HELD, Skill, Status
from herma.skills.versions import Change, Version, removal

_RANK = {"draft": 0, "observed": 1, "retired": 1, "verified": 2}
_BY_HAND = "As it was on disk."
_FIRST_UNDONE = "Its first version was undone."


@dataclass(frozen=True)
class Kept:
    name: str
    status: str
    note: str
    effect: Literal["new", "revised", "proposed", "unchanged"]


class Keeper:
    def __init__(self, library: Library, jobs_using: Callable[[str], Awaitable[list[str]]]) -> None:
        self._library = library
        self._versions = library.versions
        self._jobs_using = jobs_using
        self._attic = Attic(library.folder.parent)
        self._changing = asyncio.Lock()

    async def target(self, caller: Caller, name: str, *, in_home: bool = False) -> Skill:
        """What a change under this name is a change of. A project's untrusted skill is not the owner's to change."""
        return await asyncio.to_thread(self._target, caller, slug(name), in_home)

    async def save(self, caller: Caller, name: str, change: Change) -> Kept:
        """For what has passed the gate. It is only proposed if the skill is the owner's, or would stand lower."""
        async with self._changing:
            skill = await self.target(caller, name)
            current = await self._current(skill)
            if current and current.whole == folder.digest(change.files) and not _rises(current.status, change.status):
                return Kept(skill.name, current.status, "It is as it was.", "unchanged")
            if not (current and current.digest):
                if current and change.author == "review":
                    change = replace(change, status="draft", reason=f"It was removed before, {HELD} {change.reason}")
                await self._apply(skill, change, _id_of(current))
                return Kept(skill.name, change.status, change.reason, "new")
            if self._is_owners(current):
                status, why = "proposed", "only the owner changes this skill"
            elif _RANK[change.status] < _RANK[current.status]:
                status, why = change.status, f"the {current.status} version stays"
            else:
                await self._apply(skill, change, current.id)
                await self._versions.drop_proposal(skill.key)
                return Kept(skill.name, change.status, change.reason, "revised")
            await self._versions.add(skill.key, change, current.id, is_proposal=True)
            note = f"It is only proposed, as {why}: `herma skills review {skill.name}` shows it. {change.reason}"
            return Kept(skill.name, status, note, "proposed")

    async def change(self, skill: Skill, change: Change) -> None:
        async with self._changing:
            current = await self._current(skill)
            await self._apply(skill, change, _id_of(current))

    async def remove(self, skill: Skill, *, erase: bool = False) -> None:
        """Outside Herma's home there is only the history to erase."""
        if skill.origin == "home":
            await self.change(skill, removal("You removed it."))
        await (self._versions.erase if erase else self._versions.drop_proposal)(skill.key)
        if erase and skill.origin == "home":
            await asyncio.to_thread(self._attic.erase, skill.name)

    async def restore(self, skill: Skill, number: int) -> str:
        """With no number it goes one step back, and again the next time."""
        async with self._changing:
            current = await self._current(skill)
            history = await self._versions.history(skill.key)
            if not current or not 0 <= number <= len(history):
                raise HermaError(f"There is no such version. `herma skills history {skill.name}` lists them.")
            old = history[number - 1] if number else next((each for each in history if each.id == current.parent), None)
            if not old or (not number and current.reason == _FIRST_UNDONE):
                return await self._undo_first(skill, current, len(history))
            change = Change(await self._versions.files(old.id), old.author, old.status, old.reason)
            if old.id == current.parent and self._attic.has(skill.name, current.time):
                await self._versions.add(skill.key, change, old.parent)
                await asyncio.to_thread(self._attic.bring_back, skill.name, current.time)
            else:
                await self._apply(skill, change, old.parent)
            said = f"{skill.name} is as it was in version {history.index(old) + 1}."
            if gone := sorted((await self._versions.files(current.id)).keys() - change.files.keys()):
                said += f" These files are deleted, and version {len(history)} holds them: {', '.join(gone)}."
            return said

    async def accept(self, skill: Skill, shown: str) -> None:
        """Trust the proposal, or else the skill as it is. `shown` is the digest of what the owner has seen."""
        async with self._changing:
            proposal = self._versions.proposals.get(skill.key)
            files = await (
                self._versions.files(proposal.id) if proposal else asyncio.to_thread(folder.read, skill.folder)
            )
            if folder.digest(files) != shown:
                raise HermaError(f"{skill.name} has changed since it was shown. Review it again.")
            current = await self._current(skill)
            reason = f"You accepted it. {proposal.reason}" if proposal else "You accepted it."
            await self._apply(skill, Change(files, "owner", "trusted", reason), _id_of(current))
            await self._versions.drop_proposal(skill.key)

    async def retire(self, skill: Skill, reason: str) -> bool:
        """Only Herma's own skills, and none that a job uses."""
        async with self._changing:
            current = await self._current(skill)
            if not current or self._is_owners(current) or await self._jobs_using(skill.name):
                return False
            await self._restate(skill, current, "retired", reason)
            return True

    async def history(self, skill: Skill) -> list[Version]:
        async with self._changing:
            await self._current(skill)
            return await self._versions.history(skill.key)

    def _target(self, caller: Caller, name: str, in_home: bool) -> Skill:
        skills = self._library.everything(caller)
        for found in sorted((skill for skill in skills if skill.name == name), key=lambda skill: not skill.digest):
            if found.origin == "home" or not (in_home or found.is_from_strangers):
                return found
        path = self._library.folder / name
        # A category of that name is in the way, and so are files that have no SKILL.md yet.
        while any(skill.folder.is_relative_to(path) for skill in skills) or path.is_file() or folder.listing(path):
            path = path.with_name(f"{path.name}-skill")
        return Skill(name, path, "home", status="draft")

    async def _undo_first(self, skill: Skill, first: Version, number: int) -> str:
        if not first.digest or first.reason == _BY_HAND:
            raise HermaError(f"{skill.name} has no earlier version.")
        if skill.origin == "project":  # its files are the project's, and only the trust was given
            await self._restate(skill, first, "draft", "You took back your trust.")
            return f"{skill.name} is no longer trusted."
        await self._apply(skill, removal(_FIRST_UNDONE), first.id)
        way_back = f"`herma skills undo {skill.name} {number}` brings it back."
        return f"Removed {skill.name}, which had no earlier version. {way_back}"

    def _is_owners(self, version: Version) -> bool:
        return version.author == "owner" or version.key in self._versions.pinned

    async def _restate(self, skill: Skill, current: Version, status: Status, reason: str) -> None:
        change = Change(await self._versions.files(current.id), current.author, status, reason)
        await self._apply(skill, change, current.id)

    async def _current(self, skill: Skill) -> Version | None:
        """The version on disk. What the owner has done by hand becomes one here, so that no change can lose it."""
        latest = self._versions.latest.get(skill.key)
        files = await asyncio.to_thread(folder.read, skill.folder) if skill.digest or skill.status == "broken" else {}
        if skill.status == "broken" and any(name.lower().endswith("/skill.md") for name in files):
            raise HermaError(f"{skill.folder} holds other skills. Mend or delete its own SKILL.md by hand.")
        if folder.digest(files) == (latest.whole if latest else folder.digest({})):
            if latest:
                await self._versions.note_modes(latest.id, files)
            return latest
        if skill.is_from_strangers:  # a version would mean that it is trusted
            return latest
        change = Change(files, "owner", "trusted", _BY_HAND if files else "You deleted it.")
        if latest and latest.digest == skill.digest and not skill.is_offered:
            change = replace(change, status=latest.status, reason=latest.reason)  # only other files have changed
        return await self._versions.add(skill.key, change, _id_of(latest))

    async def _apply(self, skill: Skill, change: Change, parent: int | None) -> None:
        if not change.files and (jobs := await self._jobs_using(skill.name)):
            raise HermaError(f"{skill.name} stays, as these jobs use it: {', '.join(jobs)}. Change them first.")
        path = self._library.folder / skill.name if skill.origin == "bundled" else skill.folder
        version = await self._versions.add(skill.key, change, parent)
        if change.files:
            await asyncio.shield(asyncio.to_thread(folder.write, path, change.files, with_modes=True))
        else:
            await asyncio.shield(asyncio.to_thread(self._attic.put, path, skill.name, version.time))


def _id_of(version: Version | None) -> int | None:
    return version.id if version else None


def _rises(old: Status, new: Status) -> bool:
    return old in _RANK and (_RANK[new] > _RANK[old] or old == "retired")
