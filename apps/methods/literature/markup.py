"""XML from outside: parsing it safely, and the text of a JATS article."""

from collections.abc import Iterator
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from apps.methods.literature.service import BadReply

MAX_DEPTH, MAX_ELEMENTS = 100, 500_000
_BLOCKS = {"article-title", "title", "p", "sec", "abstract", "caption", "tr", "list-item", "disp-formula"}
_CELLS = {"td", "th", "label", "break"}


def parse(body: bytes) -> Element:
    """Parse untrusted XML. Tags come as "namespace name". JATS needs its DOCTYPE allowed, but no DTD is loaded."""
    builder, parser = TreeBuilder(), expat.ParserCreate(namespace_separator=" ")
    depth = count = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth, count
        depth, count = depth + 1, count + 1
        if depth > MAX_DEPTH or count > MAX_ELEMENTS:
            raise BadReply("its XML has too many or too deeply nested elements")
        builder.start(name, attributes)

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name)

    def declared(*_: object) -> NoReturn:
        raise BadReply("its XML declares entities or attributes")  # either lets a small file unfold into a huge one

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declared
    try:
        parser.Parse(body, True)
    except (expat.ExpatError, LookupError):
        raise BadReply("it is not XML") from None
    return builder.close()


def article_text(body: bytes) -> str:
    """Title, abstract, body and floating captions, with a blank line between paragraphs."""
    article = parse(body)
    if article.find("body") is None:
        raise BadReply("it is not an article with a body")
    paths = ("front/article-meta/title-group/article-title", "front/article-meta/abstract", "body", "floats-group")
    flat = "".join(piece for path in paths for part in article.findall(path) for piece in _pieces(part))
    return "\n\n".join(filter(None, (" ".join(block.split()) for block in flat.split("\0"))))


def _pieces(element: Element) -> Iterator[str]:
    edge = "\0" if element.tag in _BLOCKS else " " if element.tag in _CELLS else ""  # XML cannot hold a NUL
    yield edge + (element.text or "")
    for child in element:
        yield from _pieces(child)
        yield child.tail or ""
    yield edge
