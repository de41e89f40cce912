"""Numbers and names as reports and commands print them."""

from headrace._core.errors import redact


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 or noun.isupper() else 's'}"


def printable(text: str) -> str:
    """Return ``text`` without the secrets in its URLs, or anything that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in redact(text))


def shortened(text: str, width: int) -> str:
    """Fit ``text`` in ``width`` by cutting its middle. The end has a name's suffix, or a line number."""
    if len(text) <= width:
        return text
    tail = (width - 2) // 2
    return f"{text[: width - 2 - tail]}..{text[len(text) - tail :]}"
