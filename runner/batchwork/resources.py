"""What a runner has been given to reach outside the database."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[hidden]"
PASSWORD_IN_URL = re.compile(
    r"://[^:/]*:([^@]+(?:@[^@/?]*)*)@|(?:password|pass|pwd|token)=([^&;]+)", re.IGNORECASE
)


@dataclass(frozen=True, repr=False)
class Resources:
    """Names in the mappings are in lower case."""

    files: Path | None = None
    allow_commands: bool = False
    smtp: str | None = None
    channels: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)

    def hide_secrets(self, text: str, *others: str) -> str:
        """For anything from outside that is to be logged: programs and servers echo their input."""
        spellings = {
            spelling
            for secret in (*self._confidential(), *others)
            for spelling in (
                secret,
                quote(secret, safe=""),
                quote(secret),
                quote_plus(secret),
                repr(secret.encode(errors="replace"))[2:-1],
                json.dumps(secret)[1:-1],
                repr(secret)[1:-1],
                base64.b64encode(secret.encode(errors="replace")).decode(),
            )
            if spelling
        }
        longest_first = sorted(spellings, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), HIDDEN, text) if spellings else text

    def _confidential(self) -> Iterator[str]:
        yield from self.secrets.values()
        for url in (self.smtp or "", *self.channels.values(), *self.sources.values()):
            for match in PASSWORD_IN_URL.finditer(url):
                yield from (match[1] or match[2], unquote(match[1] or match[2]))
        yield from self.channels.values()
        for value in (*self.channels.values(), *self.secrets.values()):
            if hook := re.fullmatch(r"\w+://[^/]*(/.{8,})", value):  # its path is its password
                yield hook[1]
            if "://" in value:
                yield from re.findall(r"[\w-]{16,}", value)
