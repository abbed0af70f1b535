"""Users' text, made safe for a terminal."""


def printable(value: object) -> str:
    """One line in which control characters are shown, not obeyed."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else " " if char.isspace() else repr(char)[1:-1] for char in text
    )
