"""The tools that find, read and save skills."""

import asyncio
import io
import json
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from herma import HermaError
from herma.resources.caller import Caller
from herma.skills import folder
from herma.skills.finder import Finder
from herma.skills.gate import Candidate, Gate
from herma.skills.keeper import Keeper
from herma.skills.library import Library
from herma.skills.shelf import Skill
from herma.tools.execution.machines import Machines
from herma.tools.shell import Backend
from herma.tools.tool import ANY_LENGTH, Call, Tool, about, wish_of

REPLAY_SECONDS = 35  # the call must answer within 45
PAGE_BYTES, RESULT_BYTES = 8000, 9000
LISTED_FILES = 30
MAX_BODY_CHARACTERS, MAX_FILES_CHARACTERS, MAX_SAVED_FILES = 100_000, 500_000, 100
_FILES = 'JSON, as {"scripts/x.sh": "text"}; run as "$SKILL_DIR/scripts/x.sh"'


class Listed(TypedDict):
    name: str
    description: str
    status: str
    note: NotRequired[str]


class FoundSkills(TypedDict):
    skills: list[Listed]
    outside: NotRequired[str]


class SkillText(TypedDict):
    text: str
    folder: NotRequired[str]
    outside: NotRequired[str]
    note: NotRequired[str]


class SavedSkill(TypedDict):
    name: str
    status: str
    note: str


@dataclass(frozen=True)
class SkillTools:
    library: Library
    finder: Finder
    gate: Gate
    keeper: Keeper

    def tools(self) -> list[Tool]:
        return [
            Tool(self.skill_search, "read", "reads", remembered="call only", is_rare=True),
            Tool(self.skill_read, "read", "reads", remembered="call only"),
            Tool(self.skill_save, "write", "changes", remembered="call only", is_rare=True),
        ]

    async def skill_search(
        self,
        call: Call,
        query: Annotated[str, about("The task in plain words; empty lists them"), ANY_LENGTH] = "",
        limit: Annotated[int, about("Up to 50", ge=1, le=50)] = 10,
    ) -> FoundSkills:
        """Find skills, which are proven procedures for a kind of task, best first."""
        catalog = await self.library.catalog(call.caller) if " " not in query.strip() else {}
        if query.strip():
            skills = [match.skill for match in await self.finder.search(call.caller, query, limit)]
        else:
            skills = list(catalog.values())
        if named := catalog.get(query.strip()):
            skills = [named, *(skill for skill in skills if skill.name != named.name)]
        skills = await asyncio.to_thread(self.library.as_shown, skills[:limit])
        room = max(RESULT_BYTES // max(len(skills), 1) - 120, 60)
        found: FoundSkills = {"skills": [_listed(skill, room, call.store.mask) for skill in skills]}
        return found | {"outside": ".agents/skills"} if any(skill.is_from_strangers for skill in skills) else found

    async def skill_read(
        self,
        call: Call,
        name: str,
        path: Annotated[str, about("Another of its files")] = "",
        offset: Annotated[int, about("First character", ge=0)] = 0,
        backend: Backend = "",
    ) -> SkillText:
        """Read a skill."""
        skill = await self.library.find(call.caller, name)
        if skill.status == "broken":
            raise HermaError(skill.reason)
        paths = await asyncio.to_thread(folder.listing, skill.folder)
        whole = call.store.mask(await asyncio.to_thread(folder.text_of, paths, path or folder.MAIN))
        size = max(PAGE_BYTES, call.caller.page_bytes)
        read: SkillText = {"text": whole[offset : offset + size].encode()[:size].decode(errors="ignore")}
        if skill.is_from_strangers:
            read["outside"] = str(skill.folder)
        notes = []
        if not skill.is_offered:
            notes.append(f"It is {skill.status}, so follow it only if the user says so. {skill.reason}")
        elif skill.is_manual:
            notes.append("Its author wants it followed only when it is asked for by name.")
        if (end := offset + len(read["text"])) < len(whole):
            notes.append(f"The text has {len(whole):,} characters. Read on with offset={end}.")
        if (others := [each for each in paths if each != folder.MAIN]) and not (path or offset):
            notes.append(f"Its other files: {', '.join(others[:LISTED_FILES])}{', …' * (len(others) > LISTED_FILES)}.")
        if notes:
            read["note"] = " ".join(notes)
        if path or offset or "exec" not in call.caller.scopes or not has_scripts(paths):
            return read
        files, prefix = await asyncio.to_thread(folder.read, skill.folder), folder.copy_prefix(skill.name)
        return await with_copy(read, files, prefix, call.services.machines, call.caller, backend)

    async def skill_save(
        self,
        call: Call,
        name: Annotated[str, about("lowercase-with-hyphens; an existing name revises that skill")],
        description: Annotated[str, about("What it does and when to use it")],
        body: Annotated[str, about("Markdown: steps in ```sh blocks, then pitfalls", max_length=MAX_BODY_CHARACTERS)],
        check: Annotated[str, about("A command that fails before the steps and passes after", max_length=2000)] = "",
        setup: Annotated[str, about("A command that first undoes the result in the copy", max_length=4000)] = "",
        files: Annotated[str, about(_FILES, max_length=MAX_FILES_CHARACTERS)] = "",
    ) -> SavedSkill:
        """Create or update a skill: save a procedure that worked. Herma replays its steps in a copy of the project: it
        is `verified` if the check then passes, `observed` if its commands succeeded in a conversation, and otherwise a
        `draft`."""
        if not call.caller.is_owner:
            raise HermaError("Only the owner may save skills.")
        candidate = Candidate(name, description, body, check, setup, _files_in(files))
        kept = await self.keeper.save(call.caller, *await self.gate.judge(call.caller, candidate, REPLAY_SECONDS))
        twin = f"It is much like {kept.name}, so it is taken as a revision of that. " * (kept.name != name)
        replaced = f"It replaces the earlier {kept.name}, which `herma skills undo {kept.name}` brings back. "
        note = twin + replaced * (kept.effect == "revised") + kept.note
        return {"name": kept.name, "status": kept.status, "note": note}


def _listed(skill: Skill, room: int, mask: Callable[[str], str]) -> Listed:
    description = mask(skill.description).encode()[:room].decode(errors="ignore")
    listed: Listed = {"name": skill.name, "description": description, "status": skill.status}
    return listed if skill.is_offered else listed | {"note": skill.reason[:room]}


def _files_in(text: str) -> dict[str, str]:
    try:
        files = json.loads(text or "{}")
    except (ValueError, RecursionError):
        files = None
    if not isinstance(files, dict) or not all(isinstance(each, str) for each in files.values()):
        raise HermaError('`files` must be a JSON object of paths and texts, such as {"scripts/x.sh": "echo hi"}.')
    if len(files) > MAX_SAVED_FILES or folder.MAIN in files:
        raise HermaError(f"`files` takes up to {MAX_SAVED_FILES} files, and SKILL.md is made from `body`.")
    return files


def has_scripts(paths: Iterable[str]) -> bool:
    return not all(path.endswith(".md") for path in paths)


async def with_copy(
    read: SkillText, files: folder.Files, prefix: str, machines: Machines, caller: Caller, backend: str
) -> SkillText:
    """Puts a skill's files where that backend's commands find them. It is a copy, so running them changes no skill."""
    state = await asyncio.to_thread(folder.digest, files | {"": repr(folder.modes(files)).encode()})
    try:
        async with (machine := machines.get(backend)).using(wish_of(caller)) as control:
            path = f"{control.scratch}/{prefix}{state[:12]}"
            if not machine.backend.is_here:
                machine.note_copy(prefix)
            if not await control.request("has_folder", path):
                await control.request("unpack_folder", path, data=await asyncio.to_thread(_as_tar, files))
    except HermaError as error:
        return read | {"note": f"{read['note']} They could not be put on the backend. {error}"}
    note = f"{read['note']} To run them, set SKILL_DIR to `folder`; the skill's own paths are relative to it."
    return read | {"folder": path, "note": note}


def _as_tar(files: folder.Files) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.mode = folder.mode_of(name, data)
            if data.startswith(b"#!") or name.endswith(".sh"):  # saved on Windows, it would not run
                data = data.replace(b"\r\n", b"\n")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
