"""Images and sound."""

import asyncio
from importlib.util import find_spec

from herma import HermaError
from herma.resources.usage import Budget
from herma.server.feature import Feature
from herma.server.home import own_environment
from herma.server.media.endpoints import Endpoints
from herma.server.site import Site
from herma.tools.child import Child
from herma.tools.making import MAX_SPOKEN_CHARACTERS, making_tools
from herma.tools.tool import Tool

PIPER_VOICE = "en_US-ljspeech-medium"

_WHISPER = Child("herma.tools.sound:transcript", seconds=7200, extra="voice")
_PIPER = Child("herma.tools.sound:speech", seconds=900, extra="speech")
_ENCODER = Child("herma.tools.sound:as_opus", seconds=120, extra="speech")


class Media(Feature):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._endpoints = Endpoints(site)

    def tools(self) -> list[Tool]:
        settings = self._settings.last_valid
        return making_tools(
            self._endpoints.image,
            lambda: bool(settings().media.image_model),
            self.speak,
            lambda: bool(settings().media.speech_model or find_spec("piper")),
        )

    async def transcribe(self, audio: bytes, name: str, budget: Budget | None = None) -> str:
        config, what = self._settings.current().media, f"Cannot transcribe {name}"
        if not audio:
            raise HermaError(f"{what}: it is empty.")
        if config.transcription_model:
            if audio[:2] in (b"\xff\xf1", b"\xff\xf9"):  # bare AAC, as in Signal's memos, which few endpoints take
                audio = await _ENCODER.run(what, audio)
            text = await self._endpoints.transcript(audio, name, budget)
        else:
            text = (await _WHISPER.run(what, audio, config.whisper, config.language, env=own_environment())).decode()
        if not text.strip():
            raise HermaError(f"{what}: no speech was heard in it.")
        return text.strip()

    async def speak(self, text: str, budget: Budget | None = None) -> bytes:
        """From Markdown to Ogg Opus."""
        config, what = self._settings.current().media, "Cannot make speech"
        if len(text) > MAX_SPOKEN_CHARACTERS:
            raise HermaError(f"{what}: the text is over the limit of {MAX_SPOKEN_CHARACTERS:,} characters.")
        if not any(map(str.isalnum, text := await asyncio.to_thread(_spoken, text))):
            raise HermaError(f"{what}: the text has no words to say.")
        if not config.speech_model:
            return await _PIPER.run(what, text.encode(), config.voice or PIPER_VOICE, env=own_environment())
        audio = await self._endpoints.speech(text, budget)
        is_opus = audio.startswith(b"OggS") and b"OpusHead" in audio[:100]
        return (
            audio if is_opus else await _ENCODER.run(f"Cannot make Ogg Opus of what {config.speech_model} sent", audio)
        )


def _spoken(markdown: str) -> str:
    from herma.clients.bridges.markup.parsing import spoken

    return spoken(markdown)
