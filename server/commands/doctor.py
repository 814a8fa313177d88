"""`herma doctor`: checks each part of the set-up, and says how to mend it."""

import asyncio
import shutil
import stat
from argparse import Namespace
from collections.abc import Callable, Iterator

from herma import HermaError
from herma.clients.planner.models.probe import check_endpoint
from herma.resources.encoder.prepare import locate
from herma.server import models
from herma.server.commands.gateway import health
from herma.server.config import ProviderConfig, Settings, is_secret, leaves, parse, read_text
from herma.server.dial import dial
from herma.server.home import Home
from herma.server.hosts import state_of
from herma.server.hosts.table import HOSTS

OK, NOTE, FAIL = "ok", "note", "FAIL"
Findings = Iterator[tuple[str, str]]
_UNSAVED_KEY = "Only `herma serve` gets {1}. Save it with `printenv {1} | herma config set providers.{0}.api_key`."


def doctor(arguments: Namespace) -> int:
    home, has_failed = Home(), False
    for check in (_config, _daemon, _search, _shell, _skills, _agents, _plugins, _jobs, _chats, _models, _editors):
        for verdict, line in _findings(check, home):
            has_failed |= verdict == FAIL
            print(f"{verdict:<5} {check.__name__[1:]:<8} {line}", flush=True)
    return int(has_failed)


def _findings(check: Callable[[Home], Findings], home: Home) -> Findings:
    try:
        yield from check(home)
    except HermaError as error:
        yield FAIL, str(error)


def _config(home: Home) -> Findings:
    Settings(home).current()
    yield OK, f"{home.config} is valid." if home.config.exists() else f"Nothing is set in {home.config}."
    if home.secrets.exists() and stat.S_IMODE(home.secrets.stat().st_mode) & 0o077:
        yield FAIL, f"Other users may read {home.secrets}. Run `chmod 600` on it."
    for key, value in leaves(parse(home.config, read_text(home.config))):
        if is_secret(key, value):
            yield NOTE, f"config.toml holds a secret. `herma config set {'.'.join(key)}` moves it to secrets.toml."


def _daemon(home: Home) -> Findings:
    link = dial("cli")
    status = asyncio.run(link.call("status"))
    yield OK, f"Version {status['version']} runs as pid {status['pid']}, in {home.path}."
    asyncio.run(link.call("database_check"))
    yield OK, f"The database is sound: SQLite {status['sqlite']}, journal mode {status['journal_mode']}, one writer."


def _search(home: Home) -> Findings:
    encoder = Settings(home).last_valid().memory.encoder
    status = asyncio.run(dial("cli").call("memory_index"))
    if encoder == "off":
        yield NOTE, "Search goes by words alone, as memory.encoder is off."
    elif status["state"] == "failed":
        yield NOTE, f"Search goes by words alone. {status['problem']}"
    elif status["state"] != "ready" and not locate(encoder, download=False):
        yield NOTE, f"Search goes by words alone until the encoder {encoder} is downloaded. Run `herma memory index`."
    elif status["without_vectors"]:
        yield NOTE, f"Not yet searchable by meaning: {status['without_vectors']:,}. `herma memory index` catches up."
    else:
        yield OK, f"Everything is indexed, with {encoder}."


def _shell(home: Home) -> Findings:
    bash = shutil.which("bash")
    yield (OK, f"Commands run in {bash}.") if bash else (FAIL, "Commands need bash, and it is not on PATH.")
    config = Settings(home).last_valid()
    for backend in asyncio.run(dial("cli").read("herma://backends")):
        if problem := backend.get("problem"):
            yield FAIL, problem
        elif backend["default"] and (config.backend or backend["isolated"]):
            why = "the setting `backend` names it" if config.backend else "this system offers one"
            yield OK, f"The default backend is {backend['name']}, as {why}."
        elif backend["default"]:
            yield NOTE, "The default backend is local, as there is no sandbox. `herma backend test sandbox` says why."
    if config.backend and config.backend not in ("local", "sandbox", *config.backends):
        yield FAIL, f"The default backend {config.backend} does not exist. Add it with `herma backend add`."


def _skills(home: Home) -> Findings:
    found = asyncio.run(dial("cli").call("skills_list"))
    skills = found["skills"]
    yield from ((NOTE, gap) for gap in found["gaps"])
    yield from ((NOTE, skill["reason"]) for skill in skills if skill["status"] == "broken")
    if waiting := sum(skill["proposal"] or skill["status"] == "draft" for skill in skills):
        yield NOTE, f"Waiting for you in `herma skills review`: {waiting:,}."
    yield OK, f"Found: {len(skills):,}."


def _agents(home: Home) -> Findings:
    for agent in asyncio.run(dial("cli").read("herma://agents")):
        yield FAIL if "problem" in agent else OK, f"@{agent['handle']}: {agent.get('problem', 'it can work.')}"


def _plugins(home: Home) -> Findings:
    for plugin in asyncio.run(dial("cli").call("plugin_list", {"check": True}))["plugins"]:
        yield FAIL if plugin["problem"] else OK, f"{plugin['name']}: {plugin['problem'] or 'it works.'}"


def _jobs(home: Home) -> Findings:
    health = asyncio.run(dial("cli").call("cron_health"))
    if health["problem"]:
        yield FAIL, health["problem"]
    else:
        counts = f"Scheduled: {health['scheduled']:,}; paused: {health['paused']:,}."
        yield NOTE if health["warning"] else OK, f"{counts} {health['warning']}".strip()
    for stuck in health["stuck"]:
        cause = stuck["error"] or "nothing has fetched them"
        yield FAIL, f"Messages wait for {stuck['to']} ({cause}): {stuck['count']:,}."


def _chats(home: Home) -> Findings:
    return health(dial("cli"))


def _models(home: Home) -> Findings:
    config = Settings(home).last_valid()
    if not config.model:
        yield NOTE, "No model is set. Editors need none; for the terminal chat, run `herma model`."
    for name in filter(None, dict.fromkeys([config.model, config.summary_model, *config.fallback_models])):
        try:
            provider = (endpoint := models.endpoint(config, name)).provider
            if endpoint.api_key and not config.providers.get(provider, ProviderConfig()).api_key:
                yield NOTE, _UNSAVED_KEY.format(provider, models.key_variable(provider))
            warnings = asyncio.run(check_endpoint(endpoint))
        except HermaError as error:
            yield FAIL, str(error)
        else:
            yield from [(NOTE, warning) for warning in warnings] or [(OK, f"{name} can be reached.")]


def _editors(home: Home) -> Findings:
    states = {host.title: found for host in HOSTS if (found := state_of(host))[0] in ("yes", "broken")}
    if not states:
        yield NOTE, "No editor is connected. Run `herma connect`."
    for title, (state, problem) in states.items():
        yield (OK, f"{title} is connected.") if state == "yes" else (FAIL, f"{title}: {problem}")
