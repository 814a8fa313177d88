"""A download waits in Herma's home, within a size limit, until it is asked for. Only then does it reach the project."""

import asyncio
from contextlib import suppress
from pathlib import Path

from playwright.async_api import Download, Error

from herma import HermaError
from herma.resources.received import safe_name, save_new

FOLDER = "downloads"
CHECK_SECONDS = 0.25


class Transfer:
    def __init__(self, download: Download, folder: Path, megabytes: float) -> None:
        self.name = safe_name(download.suggested_filename)
        self.ended = asyncio.create_task(self._watch(folder, megabytes))
        """Gives the file, or why there is none."""
        self._download = download

    async def save(self, project: Path) -> Path:
        if isinstance(outcome := await self.ended, str):
            raise HermaError(f"The download failed: {outcome}.")
        folder = project / FOLDER
        try:
            with outcome.open("rb") as file:
                return await asyncio.to_thread(save_new, file, folder, self.name)
        except OSError as error:
            raise HermaError(f"Cannot save into {folder}, which must be a real folder: {error.strerror}.") from None

    async def discard(self) -> None:
        with suppress(Error):
            await self._download.cancel()
            await self._download.delete()

    async def _watch(self, folder: Path, megabytes: float) -> Path | str:
        failure = asyncio.create_task(self._download.failure())
        too_large = f"it is over the limit of {megabytes:g} MB"
        try:
            while not (await asyncio.wait([failure], timeout=CHECK_SECONDS))[0]:
                with suppress(FileNotFoundError):  # Playwright does not say which of the unfinished files is this one
                    if any(part.stat().st_size > megabytes * 1e6 for part in folder.glob("*.crdownload")):
                        await self.discard()
                        await failure
                        return too_large
            if problem := failure.result():
                return problem
            path = await self._download.path()
            return too_large if path.stat().st_size > megabytes * 1e6 else path
        except (Error, OSError):
            return "it was cancelled"
