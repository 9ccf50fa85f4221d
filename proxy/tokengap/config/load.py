"""Merge flags, variables and the file, and find every mistake in them at once."""

import difflib
import json
import re
import ssl
import tomllib
from collections.abc import Collection, Container, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tokengap.config.settings import SETTINGS, Settings
from tokengap.model.budgets import BUDGET_NAMES

_Given = dict[str, tuple[str, object]]  # by a setting's name: where it was given, and its value
_CERTIFICATE_SIDES = ("tls", "upstream")  # each has the settings SIDE_cert and SIDE_key


class SettingsError(Exception):
    """Lists the mistakes. `partial` has the valid settings, so that the caller can go on checking."""

    def __init__(self, mistakes: list[str], partial: dict[str, Any]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes
        self.partial = partial


def load(
    flags: Mapping[str, object],
    environ: Mapping[str, str],
    file: str | None = None,
    *,
    only: Container[str] | None = None,
) -> Settings:
    """Flags override variables, which override the file. With `only`, other settings keep their defaults."""
    mistakes: list[str] = []
    file = file or environ.get("TOKENGAP_CONFIG")
    given = _read_file(file, mistakes) if file else {}
    sections = given.pop("models", None)
    file_is_sound = not mistakes
    for name, setting in SETTINGS.items():
        if environ.get(setting.variable, "").strip():
            given[name] = (setting.variable, environ[setting.variable])
        if flags.get(name) not in (None, ()):
            given[name] = (setting.flag, flags[name])
    if only is not None:
        given = {name: each for name, each in given.items() if name in only}
    elif "upstream" not in given and (file_is_sound or given):
        mistakes.append("no upstream is set; try --upstream http://localhost:8000")

    parsed = _parse(given, mistakes)
    models = _models(*sections, mistakes) if sections else {}
    settings = Settings(**parsed, models=models, chosen=frozenset(parsed).intersection(BUDGET_NAMES))
    mistakes.extend(_conflicts(settings, set(given)))
    if mistakes:
        unsound = given.keys() - parsed.keys()
        raise SettingsError(mistakes, {n: getattr(settings, n) for n in SETTINGS if n not in unsound})
    return settings


def _parse(given: _Given, mistakes: list[str]) -> dict[str, Any]:
    parsed = {}
    for name, (source, value) in given.items():
        try:
            parsed[name] = SETTINGS[name].parse(value)
        except ValueError as error:
            shown = "" if SETTINGS[name].secret else f' "{_without_secrets(str(value))}"'
            mistakes.append(f"{source}{shown} {error}")
    return parsed


def _without_secrets(typed: str) -> str:
    """Remove anything that could be a password or a query. Either may contain an @."""
    scheme = found[0] if (found := re.match(r"\w+://", typed)) else ""
    start, end = typed.rfind("@"), typed.find("?") + 1 or len(typed)
    shown = typed[:end] if start < 0 else f"{scheme}…{typed[start:end]}"
    return shown + "…" * (start < end < len(typed))


def _models(source: str, sections: object, mistakes: list[str]) -> dict[str, dict[str, float]]:
    if not isinstance(sections, dict) or not all(isinstance(each, dict) for each in sections.values()):
        mistakes.append(f'{source} must be a section for each model; try [models."llama-3.1-8b"]')
        return {}
    models = {}
    for name, table in sections.items():
        if dotted := next((key for key, value in table.items() if isinstance(value, dict)), None):
            mistakes.append(
                f'{source}.{name}.{dotted} has a dot in its name; write [models."{name}.{dotted}"]'
            )
        else:
            models[name] = _parse(_keys(table, f"{source}.{name}.", BUDGET_NAMES, mistakes), mistakes)
    return models


_read_once = cache(Path.read_bytes)


def _read_file(path: str, mistakes: list[str]) -> _Given:
    """Read the config file.

    A pipe, as from `--config <(…)`, can be read only once, so a reload reuses its text.
    """
    try:
        file = Path(path)
        raw = file.read_bytes() if file.is_file() else _read_once(file)
        table = tomllib.loads(re.sub(r"\r\n?", "\n", raw.decode(json.detect_encoding(raw))))
    except OSError as error:
        mistakes.append(f"{path} cannot be read ({error.strerror}); check the path given to --config")
        return {}
    except UnicodeDecodeError as error:
        mistakes.append(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8")
        return {}
    except (ValueError, RecursionError) as error:  # tomllib raises these for a huge number or deep lists
        mistakes.append(f'{path} is not valid TOML: {error}; write lines such as stall_threshold = "150ms"')
        return {}
    sections = {"models": (f"{path}: models", table.pop("models"))} if "models" in table else {}
    return _keys(table, f"{path}: ", SETTINGS, mistakes) | sections


def _keys(table: dict[str, object], where: str, known: Collection[str], mistakes: list[str]) -> _Given:
    given: _Given = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            mistakes.append(
                f"{where}[{key}] is a section; remove that line, because only [models.NAME] may be a section"
            )
        elif name in given:
            mistakes.append(f"{where}{key} is set twice; keep one spelling")
        elif name in known:
            given[name] = (where + key, value)
        elif name in SETTINGS:
            mistakes.append(f"{where}{key} is not a budget; move it above the first [models.NAME] line")
        else:
            near = difflib.get_close_matches(name.lower(), known, n=1)
            fix = f"did you mean {near[0]}?" if near else "tokengap serve --help lists the settings"
            mistakes.append(f'{where.rstrip(":. ")}: unknown key "{key}"; {fix}')
    return given


def _conflicts(settings: Settings, given: set[str]) -> Iterator[str]:
    listen, upstream = settings.listen, settings.upstream
    if listen == settings.admin_listen and (listen.port or listen.socket_path):
        yield f"--listen and --admin-listen are both {listen}; give them different ports"
    if upstream and _is_own_address(settings):
        yield f"--upstream {upstream} is this proxy's own address; point it at the LLM server"
    if settings.admin_token == "":
        yield "--admin-token is empty; give a token, or leave the setting out"
    if settings.canary_url and "canary_token" not in given:
        yield "--canary-url needs --canary-token; give every replica the same token"
    if settings.upstream_proxy and upstream and upstream.address.socket_path:
        yield "--upstream-proxy cannot reach a Unix socket; leave it out"
    for side in _CERTIFICATE_SIDES:
        if f"{side}_key" in given and f"{side}_cert" not in given:
            yield f"--{side}-key is set without a certificate; add --{side}-cert"
    if upstream and not upstream.tls and (settings.upstream_ca or settings.upstream_insecure):
        yield "--upstream-ca and --upstream-insecure are for TLS; begin --upstream with https://"
    if upstream and not upstream.tls and settings.upstream_cert:
        yield "--upstream-cert is for TLS; begin --upstream with https://"
    if all(getattr(settings, f"{side}_key") or f"{side}_key" not in given for side in _CERTIFICATE_SIDES):
        yield from unusable_certificates(settings)


def unusable_certificates(settings: Settings) -> Iterator[str]:
    for side in _CERTIFICATE_SIDES:
        if chain := getattr(settings, f"{side}_cert"):
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                    chain, getattr(settings, f"{side}_key"), ""
                )
            except OSError as error:
                fix = f"give a PEM chain and its unencrypted --{side}-key"
                yield f"--{side}-cert cannot be used ({error}); {fix}"
    if settings.upstream_ca:
        try:
            ssl.create_default_context(cafile=settings.upstream_ca)
        except OSError as error:
            yield f"--upstream-ca cannot be used ({error}); give a file of PEM certificates"


def _is_own_address(settings: Settings) -> bool:
    listen, target = settings.listen, settings.upstream.address
    if listen.port == target.port and target.host in ("localhost", "127.0.0.1"):
        return listen.host in ("", "0.0.0.0", "localhost", "127.0.0.1")
    return listen == target
