"""A file's text in a <textarea>, which sends every line end as CRLF."""

MAX_BYTES = 2**20
RULE = "Only UTF-8 text of up to 1 MiB, with one kind of line end, can be edited here."


def editable(content: bytes) -> str | None:
    """The text, unless a round trip through the browser would change more than what was edited."""
    returns = content.count(b"\r")
    is_uniform = not returns or returns == content.count(b"\r\n") == content.count(b"\n")
    if len(content) > MAX_BYTES or b"\0" in content or not is_uniform:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def with_line_ends_of(original: bytes, typed: str) -> str:
    text = typed.replace("\r\n", "\n")
    return text.replace("\n", "\r\n") if b"\r\n" in original else text
