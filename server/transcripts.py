"""Keeps the transcripts of the hosts that the user named flowing into memory."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from herma import HermaError
from herma.resources import imports
from herma.server.feature import Feature, Loop
from herma.server.hosts.capture import Consent, consents
from herma.server.site import Site

logger = logging.getLogger(__name__)

POLL_SECONDS = 2
IDLE_SHARE_OF_A_CORE = 0.003


class _Position(NamedTuple):
    inode: str
    size: int
    read: int


class Follower(Feature):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._positions: dict[str, _Position] = {}
        self._looking_seconds = 0.0

    def loops(self) -> list[Loop]:
        return [self._run()]

    async def _run(self) -> None:
        last_problem = ""
        while True:
            self._looking_seconds = 0
            try:
                for host, consent in consents(self._settings.home).items():
                    await self._catch_up(host, consent)
            except Exception as error:
                if last_problem != (last_problem := str(error)):
                    logger.error("Transcripts are not read: %s", error, exc_info=not isinstance(error, HermaError))
            # The more old files there are to look through, the less often.
            await asyncio.sleep(max(POLL_SECONDS, self._looking_seconds / IDLE_SHARE_OF_A_CORE))

    async def _catch_up(self, host: str, consent: Consent) -> None:
        if not self._positions:
            rows = await self._store.database.rows("SELECT * FROM transcripts")
            self._positions = {path: _Position(*rest) for path, *rest in rows}
        for path, position in await asyncio.to_thread(self._changed_files, consent):
            self._settings.current()  # a secret that cannot be read cannot be masked
            try:
                position = position._replace(read=await self._take_in(host, consent, Path(path), position.read))
            except OSError as error:
                logger.warning("Cannot read %s: %s", path, error.strerror)
            await self._store.database.execute("REPLACE INTO transcripts VALUES (?, ?, ?, ?)", path, *position)
            self._positions[path] = position
            self._site.skills.learning.wake()

    def _changed_files(self, consent: Consent) -> list[tuple[str, _Position]]:
        from herma.server.importers.sessions import session_files

        changed, started = [], time.thread_time()
        for entry in session_files(consent["folder"]):
            with suppress(OSError):
                if (status := entry.stat()).st_mtime < consent["since"]:
                    continue
                now, old = _Position(str(status.st_ino), status.st_size, 0), self._positions.get(entry.path)
                if not old or old.inode != now.inode or old.size > now.size:
                    changed.append((entry.path, now))
                elif old.size < now.size:
                    changed.append((entry.path, now._replace(read=old.read)))
        self._looking_seconds += time.thread_time() - started
        return changed

    async def _take_in(self, host: str, consent: Consent, path: Path, offset: int) -> int:
        """Returns where to go on. Reading a part twice, as after a crash, adds nothing."""
        from herma.server.importers.batches import batches
        from herma.server.importers.sessions import SESSIONS

        session, skipped = SESSIONS[host](path, offset), dict[str, str]()
        read = session.messages(skipped.__setitem__)
        new = (message for message in read if (message.time or time.time()) >= consent["since"])
        ready = batches(new, self._settings.mask)
        while batch := await asyncio.to_thread(next, ready, None):
            await self._store.database.write(partial(imports.add, batch=batch, clean_fact=self._store.facts.cleaned))
        for what, why in skipped.items():
            await self._store.outbox.tell_owner(f"Memory lacks {what}: {why}.")
        return session.resume_at
