"""The runner's own log: a line for each event, with no secrets."""

import json
import logging
import re
from datetime import datetime

from batchwork.cli.render.text import printable
from batchwork.resources import HIDDEN, Resources

PASSWORD = re.compile(
    r"(://[^:/\s]*:)\S+(?=@)|(password\s*=\s*)('(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE
)


def without_secrets(text: str, resources: Resources) -> str:
    return PASSWORD.sub(lambda found: (found[1] or found[2]) + HIDDEN, resources.hide_secrets(text))


class LineFormatter(logging.Formatter):
    def __init__(self, resources: Resources, *, as_json: bool) -> None:
        super().__init__()
        self._resources = resources
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = without_secrets(super().format(record), self._resources)
        time = (
            datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        )
        if not self._as_json:
            return f"{time} {record.levelname} {printable(message)}"
        level = record.levelname.lower()
        return json.dumps(
            {
                "time": time,
                "level": level,
                "logger": record.name,
                "pid": record.process,
                "message": message,
            }
        )


def configure(resources: Resources, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(resources, as_json=as_json))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("batchwork").setLevel(logging.INFO)
