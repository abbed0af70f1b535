"""Cutting a message to what a channel takes in one post."""

from bisect import bisect_left

from apprise import NotifyBase, NotifyFormat
from apprise.conversion import convert_between

from batchwork.notify.message import Message

CUT = "…\n\nCut to fit: batchwork.notifications has the whole text."
# For what Apprise puts around a title that shares the body's room.
TITLE_MARKUP = 20
LONGEST_TITLE = 250


def fit(service: NotifyBase, message: Message) -> tuple[str, str]:
    """A title and a body. Apprise's own cut leaves no mark, and drops notes and attachments."""
    limit, title, title_size, title_lines = service.body_maxlen, message.subject, 0, 0
    if limit <= 0:
        return title, message.text
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        title = title[:LONGEST_TITLE]
        while _size(service, title) > limit // 2:
            title = title[:-2] + "…" if len(title) > 1 else ""
        title_size = _size(service, title) + TITLE_MARKUP
        title_lines = title.count("\n") + 1

    def fits(text: str) -> bool:
        return (
            len(text) <= limit
            and title_size + _size(service, text) <= limit
            and not 0 < service.body_max_line_count <= title_lines + text.count("\n")
        )

    if fits(message.text):
        return title, message.text
    # The notes outlast the body, but take no more than half of the room.
    brief = " (Reports left out.)" if message.notes else ""
    if fits(message.body + brief):
        return title, message.body + brief
    endings = ("\n\n".join([CUT, *message.notes]), CUT + brief, "…" + brief)
    ending = next((each for each in endings if fits(each * 2)), "…")
    lengths = range(1, min(len(message.body), limit) + 1)
    length = bisect_left(lengths, True, key=lambda n: not fits(message.body[:n] + ending))
    return title, message.body[:length] + ending


def _size(service: NotifyBase, text: str) -> int:
    """As the service counts it, which is after escaping."""
    markup = service.resolve_format(NotifyFormat.TEXT)
    converted: str = convert_between(NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
    forms = (converted, service.dialect_convert(converted, markup))
    return max(len(form.encode() if service.maxlen_in_bytes else form) for form in forms)
