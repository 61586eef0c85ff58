"""Cut a text into passages that can be read by themselves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from apps.knowledge.rules.typography import HYPHENS

MAX_BYTES = 1200
PAGE_BREAK = "\f"
_NO_HYPHEN = rf"(?<![{HYPHENS}])(?<![{HYPHENS}] )"
# Where to cut, from the best place to the worst: between paragraphs, sentences, lines and words, but not in a word.
_CUTS = [
    re.compile(cut) for cut in (r"\n[ \t]*\n", r"[.!?]\s|[。！？；]", rf"{_NO_HYPHEN}\n", rf"{_NO_HYPHEN}[\s，、]")
]
_MARKS = re.compile(r"^(?:(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})|(?P<level>#{1,6})[ \t]+(?P<title>.*))", re.MULTILINE)


@dataclass(frozen=True)
class Cut:
    start: int  # in characters of the document's text
    end: int
    heading: str = ""
    page: int | None = None


def cut(text: str, form: str) -> Iterator[Cut]:
    """Split a text into passages, none of which crosses a Markdown heading or a PDF's page break."""
    sections = _headed(text) if form == "markdown" else _pages(text) if form == "pdf" else [Cut(0, len(text))]
    for section in sections:
        start = section.start
        while start < section.end:
            end = _end_of_passage(text, start, section.end)
            piece = text[start:end]
            if re.search(r"\w", piece):
                lead = len(piece) - len(piece.lstrip())
                yield Cut(start + lead, start + len(piece.rstrip()), section.heading, section.page)
            start = end


def skipped_pages(text: str, form: str) -> list[int]:
    """The pages of a PDF that give no passage, such as scans."""
    pages = _pages(text) if form == "pdf" else ()
    return [one.page for one in pages if one.page and not re.search(r"\w", text[one.start : one.end])]


def _end_of_passage(text: str, start: int, end: int) -> int:
    window = text[start : min(end, start + MAX_BYTES)].encode()[:MAX_BYTES].decode(errors="ignore")
    if start + len(window) == end:
        return end
    for pattern in _CUTS:
        if places := [match.end() for match in pattern.finditer(window, len(window) // 3)]:
            return start + places[-1]
    return start + len(window)


def _headed(text: str) -> Iterator[Cut]:
    start, fence, titles = 0, "", dict[int, str]()
    for mark in _MARKS.finditer(text):
        if mark["fence"]:
            fence = "" if fence and mark["fence"].startswith(fence) else fence or mark["fence"]
        elif not fence:
            yield Cut(start, mark.start(), " / ".join(titles.values())[-300:])
            titles = {level: title for level, title in titles.items() if level < len(mark["level"])}
            titles[len(mark["level"])], start = _title(mark["title"]), mark.end()
    yield Cut(start, len(text), " / ".join(titles.values())[-300:])


def _title(line: str) -> str:
    """A heading without its closing #s. They must follow a space, so "C#" keeps its own."""
    return re.sub(r"(^|\s)#+$", "", line[:300].strip()).rstrip()


def _pages(text: str) -> Iterator[Cut]:
    start = 0
    for number, page in enumerate(text.split(PAGE_BREAK), 1):
        yield Cut(start, start + len(page), page=number)
        start += len(page) + 1
