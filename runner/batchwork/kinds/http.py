"""Makes one HTTP request."""

import base64
import contextlib
import math
import os
import signal
import time
from collections.abc import Iterable, Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from batchwork import __version__
from batchwork.errors import BatchworkError, StepFailed
from batchwork.placeholders import PLACEHOLDER, as_json, as_text, fill, fill_json, fill_path
from batchwork.resources import Resources
from batchwork.task import Task
from batchwork.transcript import Transcript

if TYPE_CHECKING:
    import httpx

MOST_BYTES_READ = 10 * 2**20
LONGEST_WAIT_SECONDS = 86400
# Timeout, conflict (as with a key that is still in use), locked, too early, too many requests.
WORTH_A_RETRY = (408, 409, 423, 425, 429)


def available(resources: Resources) -> bool:
    return True


def offers(resources: Resources) -> Iterable[str]:
    return resources.secrets


def execute(task: Task) -> None:
    import httpx

    options = task.options
    url, (content, content_type) = _url(task), _content(task)
    method = options["method"] or ("GET" if content is None else "POST")
    headers = _headers(task, content_type)
    login = _login(task)
    if login:
        headers[b"authorization"] = b"Basic " + base64.b64encode(login.encode())
    # The template, since the address itself may be a secret.
    request = f"{method} {options['url'].partition('?')[0]}"
    query = "select extract(epoch from %s::interval)::float8"
    seconds = task.db.execute(query, [options["timeout"]]).fetchall()[0][0]
    answer = Transcript(task.resources, login)
    try:
        with (
            _client() as client,
            _time_limit(seconds, f"{request}: timed out after {options['timeout']}"),
            client.stream(method, url, headers=headers, content=content) as response,
        ):
            for text in response.iter_text():
                answer.add(text.encode(errors="replace"))
                if answer.size > MOST_BYTES_READ:
                    break
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise BatchworkError(task.resources.hide_secrets(f"{request}: {error}", login)) from None
    finally:
        task.set_output(answer.text())
    code = response.status_code
    task.message = f"{request}: {code} {httpx.codes.get_reason_phrase(code)}".strip()
    if code in options["warning_codes"]:
        task.warn(task.message)
    elif code not in (options["success_codes"] or range(200, 300)):
        notes: dict[str, Any] = {"retry_after": _retry_after(response)}
        if 300 <= code < 500 and code not in WORTH_A_RETRY and notes["retry_after"] is None:
            notes["is_final"] = True
        message = task.message + " (redirects are not followed)" * response.is_redirect
        raise StepFailed(notes | {"message": message})


def _client() -> "httpx.Client":
    import httpx

    try:
        return httpx.Client(timeout=None)
    except (httpx.InvalidURL, ValueError, ImportError) as error:
        names = sorted(name for name in os.environ if name.lower().endswith("_proxy"))
        raise BatchworkError(
            f"the runner's {' or '.join(names)} cannot be used ({type(error).__name__}): a proxy is "
            "an http:// or https:// URL, and NO_PROXY lists hosts but no IPv6 range"
        ) from None


def _retry_after(response: "httpx.Response") -> int | None:
    """In seconds. The header holds those, or a date."""
    header = response.headers.get("retry-after", "")
    try:
        seconds = float(header) if header.isdecimal() else _seconds_until(header)
    except ValueError:
        return None
    return math.ceil(min(max(seconds, 0), LONGEST_WAIT_SECONDS))


def _seconds_until(date: str) -> float:
    moment = parsedate_to_datetime(date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()


def _url(task: Task) -> str:
    template: str = task.options["url"]
    start = match[0] if (match := PLACEHOLDER.match(template)) else ""  # a secret address
    path, mark, query = template.removeprefix(start).partition("?")
    path = fill_path(task, path, _encode)
    parts = urlsplit(fill(task, start) + path + mark + fill(task, query, _encode))
    query = "&".join(filter(None, [parts.query, _encode_pairs(task, task.options["query"])]))
    return parts._replace(query=query).geturl()


def _login(task: Task) -> str:
    """The first colon ends the user's name, so no value may bring one before the template's."""
    template: str = task.options["basic_auth"] or ""
    user, colon, password = template.partition(":")
    user = fill(task, user)
    if colon and ":" in user:
        raise BatchworkError('the user in "basic_auth" may not have a colon in it')
    return user + colon + fill(task, password)


def _encode(value: str) -> str:
    return quote(value, safe="")


def _encode_pairs(task: Task, template: dict[str, Any]) -> str:
    """A list repeats its name, and a null is left out."""
    return urlencode(
        [
            (name, as_text(value))
            for name, values in fill_json(task, template).items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
    )


def _content(task: Task) -> tuple[str | None, str | None]:
    if task.options["json"] is not None:
        return as_json(fill_json(task, task.options["json"])), "application/json"
    if task.options["form"] is not None:
        return _encode_pairs(task, task.options["form"]), "application/x-www-form-urlencoded"
    return (task.body, "text/plain; charset=utf-8") if task.body else (None, None)


def _headers(task: Task, content_type: str | None) -> dict[bytes, bytes]:
    headers = {
        "user-agent": f"batchwork/{__version__}",
        "accept-encoding": "identity",
        "idempotency-key": task.key,
        "content-type": content_type or "",
    }
    for name, template in task.options["headers"].items():
        headers[name.lower()] = value = as_text(fill_json(task, template)).strip()
        if not value.isprintable():
            raise BatchworkError(f'header "{name}" may not have a control character in it')
    return {name.encode(): value.encode() for name, value in headers.items() if value}


@contextlib.contextmanager
def _time_limit(seconds: float, message: str) -> Iterator[None]:
    """For the whole exchange. httpx limits only each read, which a slow answer never exceeds."""

    def expire(*_: object) -> None:
        raise BatchworkError(message)

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
