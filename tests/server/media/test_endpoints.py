"""Transcription, speech and drawing, against a stand-in that keeps to what OpenAI's SDK documents."""

import base64
import email
import io
import json
import shutil
import threading
import wave
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import pytest
from PIL import Image

from support.herma import Person, refusal, use
from support.model import Gate, calls, says

MEMO = Path(__file__).with_name("memo.oga")
UPLOADS = (".flac", ".mp3", ".mp4", ".mpeg", ".mpga", ".m4a", ".ogg", ".wav", ".webm")
MODELS = """
image_model = "openai/gpt-image-2"
speech_model = "openai/tts-1"
transcription_model = "openai/gpt-transcribe"
"""


def error(status, words):
    return status, {"error": {"message": words}}


def as_documented(path, body):
    if path == "/v1/audio/transcriptions":
        if not body["file"].endswith(UPLOADS):
            return error(400, "Unsupported file format")
        return 200, {"text": "Call the dentist. " * 600, "usage": {"type": "duration", "seconds": 60}}
    if path == "/v1/audio/speech":
        is_valid = len(body["input"]) <= 4096 and body["voice"] and body["response_format"] == "opus"
        return (200, MEMO.read_bytes()) if is_valid else error(400, "Invalid")
    if "response_format" in body and body["model"].startswith("gpt-image"):
        return error(400, "Unknown parameter: 'response_format'.")
    Image.new("RGB", (64, 32), "green").save(drawn := io.BytesIO(), "PNG")
    usage = {"input_tokens": 0, "output_tokens": 1000}
    return 200, {"data": [{"b64_json": base64.b64encode(drawn.getvalue()).decode()}], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw, kind = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
        if kind.startswith("multipart/form-data; boundary="):
            parts = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw).get_payload()
            body = {
                p.get_param("name", header="content-disposition"): p.get_filename() or p.get_payload() for p in parts
            }
        else:
            body = json.loads(raw)
        self.server.bodies.append(body)
        self.server.gate()
        status, answer = self.server.answers.pop(0) if self.server.answers else as_documented(self.path, body)
        if self.headers["Authorization"] != "Bearer sk-media-key":
            status, answer = error(401, "Incorrect API key provided")
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(herma, model):
    def set_up(media=MODELS, rest=""):
        provider = (
            f'[providers.openai]\nbase_url = "http://127.0.0.1:{server.server_port}/v1"\napi_key = "sk-media-key"'
        )
        herma.use_model(model, rest=f"{provider}\n[media]\n{media}\n{rest}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.answers, server.gate, server.set_up = [], [], lambda: None, set_up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_up()
        shutil.copy(MEMO, herma.project)
        yield server
        server.shutdown()


@pytest.fixture
async def editor(herma, service):
    async with herma.editor() as editor:
        yield editor


def last_cost(herma, source):
    return herma.rows("SELECT cost FROM usage WHERE source = ? ORDER BY id DESC", source)[0][0]


async def test_a_memo_is_uploaded_as_ogg_once_for_all_its_pages(editor, service, herma):
    service.set_up(f'{MODELS}language = "de"')
    service.answers = [error(429, "Rate limit reached")]
    first = await use(editor, "file_read", path="memo.oga")
    rest = await use(editor, "file_read", path="memo.oga", line=first["text"].count("\n") + 1)
    assert (first["text"] + rest["text"]).count("dentist") == 600
    assert first["outside"] == "memo.oga"
    assert service.bodies == [{"model": "gpt-transcribe", "languages[]": "de", "file": "audio.ogg"}] * 2
    assert last_cost(herma, "transcription") > 0


async def test_bare_aac_as_in_signal_s_memos_is_uploaded_as_ogg(editor, service, herma):
    with av.open(MEMO) as memo, av.open(herma.project / "memo.aac", "w", format="adts") as aac:
        stream = aac.add_stream("aac", rate=48_000, layout="mono")
        for frame in [*memo.decode(audio=0), None]:
            aac.mux(stream.encode(frame))
    assert "dentist" in (await use(editor, "file_read", path="memo.aac"))["text"]
    assert service.bodies[0]["file"] == "audio.ogg"


async def test_failures_and_empty_answers_name_their_cause_and_write_nothing(editor, service, herma):
    read, draw = ("file_read", {"path": "m.oga"}), ("image_generate", {"path": "a.png", "prompt": "A fern"})
    speak = "speech_generate", {"path": "a.ogg", "text": "Hello"}
    (herma.project / "memo.oga").rename(herma.project / "m.oga")
    for (tool, arguments), answer, cause in [
        (read, (200, {"text": " "}), "no speech was heard"),
        (read, (200, b"<html>"), "answered with no transcript"),
        (read, error(401, "Incorrect API key: sk-media-key"), "rejected the API key"),
        (draw, error(400, "Rejected by the safety system"), "safety system"),
        (draw, error(404, "The model does not exist"), "media.image_model"),
        (draw, (200, {"data": []}), "answered with no picture"),
        (draw, (200, {"data": [{"url": "https://example.com/fern"}]}), "https://example.com/fern"),
        (draw, (200, {"data": [{"b64_json": "AAAA"}]}), "damaged"),
        (speak, (200, b""), "answered with no sound"),
        (speak, error(429, "insufficient_quota"), "out of quota"),
    ]:
        service.answers = [answer]
        assert cause in await refusal(editor, tool, **arguments)
    service.bodies.clear()
    (herma.project / "m.oga").write_bytes(MEMO.read_bytes() + bytes(25_000_000))
    assert "25 MB" in await refusal(editor, "file_read", path="m.oga")
    assert "4,096" in await refusal(editor, "speech_generate", path="a.ogg", text="a" * 4097)
    assert "no words" in await refusal(editor, "speech_generate", path="a.ogg", text="```\nls\n```")
    assert ".png" in await refusal(editor, "image_generate", path="notes.txt", prompt="A fern")
    assert (service.bodies, [path.name for path in herma.project.iterdir()]) == ([], ["m.oga"])


async def test_speech_is_ogg_opus_even_from_a_server_that_has_only_wav(editor, service, herma):
    await use(editor, "speech_generate", path="a.ogg", text="**Hello**, [2*3*4](https://example.com).")
    assert service.bodies == [{"model": "tts-1", "input": "Hello, 2*3*4.", "voice": "alloy", "response_format": "opus"}]
    assert (herma.project / "a.ogg").read_bytes() == MEMO.read_bytes()
    assert last_cost(herma, "speech") > 0
    with wave.open(recording := io.BytesIO(), "wb") as output:
        output.setparams((1, 2, 24_000, 0, "NONE", ""))
        output.writeframes(bytes(48_000))
    service.answers = [error(400, "response_format must be one of [wav]"), (200, recording.getvalue())]
    await use(editor, "speech_generate", path="a.ogg", text="Hello")
    with av.open(herma.project / "a.ogg") as ogg:
        assert (ogg.format.name, ogg.streams.audio[0].name, round(ogg.duration / 1e6)) == ("ogg", "opus", 1)


async def test_what_was_paid_for_outlasts_a_failed_write(editor, service, herma):
    for tool, name, order in [
        ("image_generate", "a.png", {"prompt": "Fern"}),
        ("speech_generate", "a.ogg", {"text": "Hi"}),
    ]:
        assert "is kept as" in await refusal(editor, tool, path=f"memo.oga/{name}", **order)
        (kept,) = (herma.home / "unwritten").iterdir()
        data = kept.read_bytes()
        await use(editor, tool, path=name, **order)
        assert (herma.project / name).read_bytes() == data and not kept.exists()
    assert len(service.bodies) == 2


async def test_a_slow_picture_becomes_a_task_and_counts_against_the_caps(editor, service, herma):
    service.set_up(rest="[limits]\ncall_seconds = 0.1")
    service.gate = Gate()
    started = await use(editor, "image_generate", path="art/fern.jpg", prompt="A fern", size="1536x1024")
    service.gate.opened.set()
    service.set_up(rest="[limits]\ndaily_usd = 0.02")
    assert (await use(editor, "task", id=started["task"], action="wait"))["output"].endswith("art/fern.jpg.")
    with Image.open(herma.project / "art/fern.jpg") as image:
        assert (image.format, image.size) == ("JPEG", (64, 32))
    assert "cap of $0.02" in await refusal(editor, "image_generate", path="b.png", prompt="Another")
    assert service.bodies == [{"model": "gpt-image-2", "prompt": "A fern", "size": "1536x1024"}]
    assert "openai/gpt-image-2" in herma.run("usage").stdout


async def test_the_planner_finds_drawing_only_when_set_up_and_asks_before_writing_elsewhere(service, herma, model):
    def draws(path):
        return calls(
            ("tool_call", {"name": "image_generate", "arguments": json.dumps({"prompt": "Fern", "path": path})})
        )

    search, owner = calls(("tool_search", {"query": "draw an image"})), Person(allow=False)
    async with herma.editor(elicitation_callback=owner) as editor:
        service.set_up(media="")
        model.script(search, says("No."))
        await use(editor, "chat", message="Draw")
        assert "image_generate" not in model.requests[-1].last
        assert "media.image_model" in await refusal(editor, "image_generate", path="a.png", prompt="Fern")
        service.set_up(media='image_model = "openai/flux"')
        model.script(search, draws("../a.png"), draws("a.png"), says("Done."))
        assert (await use(editor, "chat", message="Draw"))["changed"] == ["a.png"]
    assert "name: image_generate" in model.requests[3].last
    assert ["outside the project, with a picture of this?\nFern" in question for question in owner.questions] == [True]
    assert service.bodies == [{"model": "flux", "prompt": "Fern", "response_format": "b64_json"}]


async def test_a_call_with_no_known_price_and_no_tokens_counts_against_the_caps(editor, service, herma):
    service.set_up('speech_model = "openai/unlisted"')
    await use(editor, "speech_generate", path="a.ogg", text="Hello")
    most = sum(row["cost"] for row in herma.call("usage")["usage"]) + 0.04
    service.set_up('speech_model = "openai/unlisted"', f"[limits]\ndaily_usd = {most}")
    assert "no known price was counted" in await refusal(editor, "speech_generate", path="b.ogg", text="Again")
