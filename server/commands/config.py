"""`herma config`."""

import getpass
import json
import re
import sys
import tomllib
from argparse import Namespace
from contextlib import suppress
from typing import Any

from herma import HermaError
from herma.server import config
from herma.server.config_edit import Key, change_settings
from herma.server.home import Home

_SELDOM_USED_MODELS = (("fallback_models",), ("summary_model",), ("media", "vision_model"))


def show(arguments: Namespace) -> None:
    home = Home()
    config.Settings(home).current()
    print(_listed(_values(home)) or f"Nothing is set. Settings go in {home.config}.")


def get(arguments: Namespace) -> None:
    key, values = _key(arguments.key), _defaults() | _values(Home())
    inside = {name: value for name, value in values.items() if name[: len(key)] == key}
    if not inside:
        raise HermaError(f"`{arguments.key}` is not set.")
    value = inside.get(key, _listed(inside))
    print(value if isinstance(value, str) else json.dumps(value, default=str))


def set_value(arguments: Namespace) -> None:
    key, text = _key(arguments.key), arguments.value
    if text is None:
        text = getpass.getpass(f"{arguments.key}: ") if sys.stdin.isatty() else sys.stdin.read()
    home, is_secret = Home(), config.is_secret(key, text)
    value = text.strip() if is_secret and key[-1] != "args" else _typed(key, text.strip())
    if key == ("backend",) and value:
        _require_backend(home, text.strip())
    elif key[0] == "backends" and len(key) == 3 and key[2] != "kind":
        _require_backend(home, key[1])
    elif key in _SELDOM_USED_MODELS:
        _require_providers(home, value if isinstance(value, list) else [value])
    if key[0] == "backends" and len(key) == 3:
        _check_backend(home, key, value)
    change_settings(home, {key: value})
    print(f"Set {arguments.key} in {home.secrets if is_secret else home.config}.")


def unset(arguments: Namespace) -> None:
    home, key = Home(), _key(arguments.key)
    if not any(name[: len(key)] == key for name in _values(home)):
        raise HermaError(f"`{arguments.key}` is not set.")
    change_settings(home, {key: None})
    print(f"Removed {arguments.key}.")


def path(arguments: Namespace) -> None:
    print(Home().config)


def _require_backend(home: Home, name: str) -> None:
    """A mistyped name would leave the setting without effect."""
    from herma.tools.execution.machines import BUILT_IN

    if name not in (known := {*BUILT_IN, *(key[1] for key in _values(home) if key[0] == "backends" and key[1:])}):
        raise HermaError(f"There is no backend {name!r}, only {', '.join(sorted(known))}. See `herma backend add`.")


def _require_providers(home: Home, models: list[Any]) -> None:
    """Or a mistyped fallback would show only on the day that it is needed."""
    from herma.server.models import require_provider

    for name in models:
        if "/" in str(name):  # the settings' own check speaks of any other shape
            require_provider(config.Settings(home).last_valid(), str(name))


def _check_backend(home: Home, key: Key, value: Any) -> None:
    """Only for a mistake in this option, since the others may yet be set."""
    from herma.tools.execution.machines import make_backend

    try:
        make_backend(key[1], config.Settings(home).last_valid().backends.get(key[1], {}) | {key[2]: value}, home.path)
    except HermaError as error:
        if re.match(rf"`{re.escape('.'.join(key))}[.`]", str(error)):
            raise HermaError(f"Nothing was changed: {error}") from None


def _key(name: str) -> Key:
    """A model's name may hold dots, so all between `models` and the setting is one part."""
    match name.split("."):
        case ["providers", provider, "models", *model, setting] if model and setting in config.ModelConfig.model_fields:
            return "providers", provider, "models", ".".join(model).strip('"'), setting
    return tuple(name.split("."))


def _listed(values: dict[Key, Any]) -> str:
    return "\n".join(f"{'.'.join(key)} = {json.dumps(value, default=str)}" for key, value in values.items())


def _defaults() -> dict[Key, Any]:
    return dict(config.leaves(config.Config().model_dump(exclude_none=True)))


def _values(home: Home) -> dict[Key, Any]:
    merged = config.merge(*(config.parse(file, config.read_text(file)) for file in (home.config, home.secrets)))
    return {key: config.MASK if config.is_secret(key, value) else value for key, value in config.leaves(merged)}


def typed(text: str) -> Any:
    """TOML where that loses nothing. The rest stays text, so that a phone number keeps its + and 3.10 its zero."""
    if re.fullmatch(r"""(?s)["'\[{].*|true|false|-?(0|[1-9][\d_]*)(\.\d*[1-9])?""", text):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {text}")["value"]
    return text


def _typed(key: Key, text: str) -> Any:
    """A list may be written with bare commas."""
    value = text if text.startswith("{") else typed(text)
    if isinstance(value, str) and isinstance(_defaults().get(key), list):
        return [item.strip() for item in value.strip("[]").split(",") if item.strip()]
    return value
