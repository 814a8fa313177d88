"""Requests to outside APIs."""

import json
import re
from contextlib import suppress

from herma import HermaError
from herma.tools.kept import Text
from herma.tools.tool import start_of
from herma.tools.web.fetch import text_in
from herma.tools.web.http import Request, exchange, parse_url
from herma.tools.web.secrets import hide, secret_for, signed
from herma.tools.web.settings import WebConfig

_SHOWN_HEADERS = re.compile(r"content-type|location|link|etag|allow|retry-after|www-authenticate|.*rate-?limit.*")
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding")


class ApiCall:
    def __init__(self, config: WebConfig, url: str, method: str, headers: list[str], body: str, secret: str) -> None:
        if not re.fullmatch(r"[A-Z-]{1,20}", method := method.strip().upper()) or method in ("CONNECT", "TRACE"):
            raise HermaError(f"{method[:30]!r} is not a method that can be sent. Use one like GET, POST or DELETE.")
        fields = ({"content-type": _type_of(body)} if body else {}) | dict(map(_header, headers))
        self._config = config
        self._request = Request(parse_url(url), method, fields, body=body.encode(errors="replace"))
        self._secret = secret_for(self._request.url, secret, config)
        # With `Range`, an echoed key would come back in pieces too short to recognise.
        if own := [name for name in fields if name in _OWN_HEADERS or (self._secret and name == "range")]:
            raise HermaError(f"The header `{own[0]}` cannot be set. Leave it out.")

    def question(self) -> str | None:
        """None for a request that only reads. Many servers take the real method from a header or a parameter."""
        request = self._request
        overrides = any(re.search(r"(?i)[_-]method", name) for name in (*request.headers, *request.url.params))
        if request.method in ("GET", "HEAD", "OPTIONS") and not request.body and not overrides:
            return None
        ask = f"Send {request.method} {request.url}{self._secret and f' with your secret {self._secret}'}?"
        headers = [f"{name}: {value}" for name, value in request.headers.items()]
        return "\n".join([ask, *headers, start_of(request.body.decode())]).strip()

    async def send(self) -> tuple[int, str, Text]:
        """The status, the headers that a caller may need, and the body."""
        config = self._config
        request = signed(self._request, config.secrets[self._secret]) if self._secret else self._request
        try:
            reply = await exchange(request, config)
        except HermaError as error:
            warning = " If it arrived, it may have had its effect: check before repeating it." * bool(self.question())
            raise HermaError(hide(str(error).encode(), config).decode() + warning) from None
        try:
            text = await text_in(reply, config)
        except HermaError:  # the request itself went through, and the caller must hear so
            text = Text(b"", str(request.url), f"The reply's {len(reply.body):,} bytes cannot be shown as text.")
        shown = [f"{name}: {value}" for name, value in reply.headers.items() if _SHOWN_HEADERS.fullmatch(name)]
        return reply.status, start_of(hide("\n".join(shown).encode(), config).decode()), text


def _header(line: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w.-]+):([\t -~]*)", line.strip(), re.ASCII)):
        raise HermaError(f'Write the header {line[:100]!r} as "Name: value", in ASCII and on one line.')
    return found[1].lower(), found[2].strip()


def _type_of(body: str) -> str:
    with suppress(ValueError, RecursionError):
        json.loads(body)
        return "application/json"
    is_form = re.fullmatch(r"(?:[\w.%\[\]-]++=[^&\n]*+&?)++", body)
    return "application/x-www-form-urlencoded" if is_form else "text/plain; charset=utf-8"
