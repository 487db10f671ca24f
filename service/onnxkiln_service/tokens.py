"""Which secrets are accepted, and whose jobs each one sees.

An owner is a token's name, the digest of a secret that has no name, or "" without tokens.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnxkiln_service.diagnostics import name_setting
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings, StartupError

_SHORTEST_SECRET = 16
_NAME = re.compile(r"\w[\w.@+-]{0,62}")  # shorter than a digest, so never taken for one
_DIGEST_LENGTH = 64


@dataclass
class TokenTable:
    owners: dict[str, str] = field(default_factory=dict)  # by the digest of an accepted secret
    new_owners: dict[str, str] = field(default_factory=dict)  # the name that an owner's jobs go to
    faults: list[str] = field(default_factory=list)  # which never quote a secret

    @property
    def owner_count(self) -> int:
        return max(1, len(set(self.owners.values())))

    def add(self, item: str, place: str, *, is_retired: bool = False) -> None:
        name, secret = map(str.strip, item.split(":", 1)) if ":" in item else (None, item)
        unnamed = _digest(secret) if secret else ""
        if (name is not None or is_retired) and not _NAME.fullmatch(name or ""):
            self.faults.append(f"{place} is not NAME:SECRET, with a name such as ann or ci-2")
        elif not is_retired and (fault := _fault_of(secret)):
            self.faults.append(f"{place} {fault}")
        elif name and self.new_owners.setdefault(unnamed, name) != name:
            self.faults.append(f"{place} has the secret of {self.new_owners[unnamed]}")
        elif not is_retired:
            self.owners[unnamed] = self.new_owners.get(unnamed, unnamed)


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        text, faults = self._read()
        self._latest = text, self._parse(text)
        metrics = settings.metrics_token and settings.metrics_token.get_secret_value()
        self._metrics_digest = _digest(metrics) if metrics else None
        if metrics and (fault := _fault_of(metrics)):
            faults.append(f"{name_setting('metrics_token')} {fault}")
        if faults := faults + self.table().faults:
            raise StartupError("; ".join(faults))

    def table(self) -> TokenTable:
        """As the file is now. A fault in it never keeps a token that was taken out."""
        text, faults = self._read()
        if text != self._latest[0]:
            self._latest = text, (table := self._parse(text))
            log.info("tokens changed", extra={"tokens": len(table.owners)})
            if faults := faults + table.faults:
                log.error("tokens are left out", extra={"faults": faults})
        return self._latest[1]

    def owner_of(self, secret: str) -> str | None:
        """Digests are compared, so the time taken tells nothing of a secret."""
        return self.table().owners.get(_digest(secret)) if self._settings.has_tokens else ""

    def may_read_metrics(self, secret: str) -> bool:
        settings = self._settings
        if settings.has_tokens or self._metrics_digest:
            return _digest(secret) in (self._metrics_digest, *self.table().owners)
        return settings.on_loopback or settings.allow_anonymous

    def _read(self) -> tuple[str, list[str]]:
        path = self._settings.tokens_file
        try:
            return path.read_text("utf-8-sig") if path else "", []
        except OSError as error:
            return "", [f"cannot read `tokens_file`, {path}: {error.strerror}"]
        except UnicodeError:
            return "", [f"`tokens_file`, {path}, is not UTF-8 text"]

    def _parse(self, text: str) -> TokenTable:
        table = TokenTable()
        for setting in ("retired_tokens", "tokens"):
            for number, item in enumerate(getattr(self._settings, setting), 1):
                place = f"item {number} of {name_setting(setting)}"
                table.add(item.get_secret_value(), place, is_retired=setting != "tokens")
        for number, line in enumerate(text.split("\n"), 1):
            for item in _items(line):
                table.add(item, f"line {number} of {self._settings.tokens_file}")
        return table


def user_label(owner: str) -> str:
    """What logs and other users call an owner."""
    return f"token-{owner[:8]}" if len(owner) == _DIGEST_LENGTH else owner or "anonymous"


def _items(line: str) -> Iterable[str]:
    return filter(None, map(str.strip, re.sub(r"(^|\s)#.*", "", line).split(",")))


def _fault_of(secret: str) -> str | None:
    if len(secret) < _SHORTEST_SECRET:
        return (
            f"is too short to be safe: a secret needs {_SHORTEST_SECRET} characters. "
            "Make one with `openssl rand -hex 32`"
        )
    if not (secret.isascii() and secret.isprintable()):
        return "has characters that no client can send"
    return None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
