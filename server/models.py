"""From the settings to the endpoints that the planner's router calls."""

import os
from urllib.parse import urlsplit

from herma import HermaError
from herma.clients.planner.models.providers import KNOWN_PROVIDERS, Endpoint
from herma.server.config import Config, ProviderConfig, Settings, validate
from herma.server.home import Home


def endpoint(config: Config, name: str) -> Endpoint:
    """`name` is PROVIDER/MODEL. The config overrides what is known, and a model's own table its provider's."""
    require_provider(config, name)
    provider, _, model = name.partition("/")
    known = KNOWN_PROVIDERS.get(provider)
    given = config.providers.get(provider, ProviderConfig()).model_dump(exclude_none=True)
    given |= given.pop("models", {}).get(model, {})
    try:
        _ = urlsplit(given.get("base_url", "")).port
    except ValueError as error:
        raise HermaError(f"`providers.{provider}.base_url` is not valid: {error}. Mend the address.") from None
    if "base_url" in given:  # people paste the address of the request itself
        given["base_url"] = given["base_url"].rstrip("/").removesuffix("/chat/completions").removesuffix("/messages")
    if known and given.setdefault("base_url", known.base_url) == known.base_url:
        given["api_key"] = given.get("api_key") or key_in_environment(provider)
        if known.key_variables and not given["api_key"]:
            raise HermaError(
                f"There is no key for {provider}. Save one: `herma config set providers.{provider}.api_key`."
            )
    given.setdefault("api", known.api if known else "openai")
    return Endpoint(provider, model, **given)


def require_provider(config: Config, name: str) -> None:
    provider = name.partition("/")[0]
    given = config.providers.get(provider, ProviderConfig())
    if provider not in KNOWN_PROVIDERS and not given.base_url:
        raise HermaError(
            f"The provider {provider!r} is not known. Use one of {', '.join(KNOWN_PROVIDERS)}, "
            f"or set providers.{provider}.base_url: `herma model {name} --base-url URL`."
        )


class Chains:
    """Remembers each chain until the settings change, since a step asks for it several times."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config: Config | None = None
        self._known: dict[tuple[str, bool], list[Endpoint]] = {}

    def get(self, model: str, for_summary: bool) -> list[Endpoint]:
        """The endpoints to try, in order. `model` takes the place of the default."""
        if (config := self._settings.current()) is not self._config:
            self._config, self._known = config, {}
        if (model, for_summary) not in self._known:
            if not (model or config.model):
                raise HermaError("No model is set. Run `herma model` to choose one.")
            names = [config.summary_model if for_summary else None, model or config.model, *config.fallback_models]
            self._known[model, for_summary] = _endpoints(self._settings, names)
        return self._known[model, for_summary]


def vision(settings: Settings) -> list[Endpoint]:
    """The model that describes pictures, if one is set."""
    return _endpoints(settings, [settings.current().media.vision_model])


def _endpoints(settings: Settings, names: list[str | None]) -> list[Endpoint]:
    """One that is not set up stays in the chain, to say why when it is asked."""
    found = []
    for name in filter(None, dict.fromkeys(names)):
        try:
            found.append(endpoint(settings.current(), name))
            settings.note_secret(found[-1].api_key)
        except HermaError as error:
            provider, _, model = name.partition("/")
            found.append(Endpoint(provider, model, "", problem=str(error)))
    return found


def key_variable(provider: str) -> str | None:
    """The variable in this process's environment that holds the provider's key."""
    known = KNOWN_PROVIDERS.get(provider)
    variables = known.key_variables if known else ()
    return next((variable for variable in variables if os.environ.get(variable, "").strip()), None)


def key_in_environment(provider: str) -> str:
    return os.environ[variable].strip() if (variable := key_variable(provider)) else ""


def full_name(config: Config, name: str, where: str = "Nothing was changed") -> str:
    """A bare name stays with the current provider."""
    if "/" not in name and config.model:
        name = f"{config.model.partition('/')[0]}/{name}"
    return validate({"model": name}, where).model or name


def typed_name(config: Config, name: str) -> str:
    if name in (*KNOWN_PROVIDERS, *config.providers):
        raise HermaError(f"{name} is a provider. Give PROVIDER/MODEL, or choose from the list in `herma model`.")
    return full_name(config, name)


def switch(home: Home, name: str) -> str:
    """Make `name` the model, if its provider is ready."""
    from herma.server.config_edit import change_settings

    config = Settings(home).current()
    endpoint(config, name := typed_name(config, name))
    change_settings(home, {("model",): name})
    return name
