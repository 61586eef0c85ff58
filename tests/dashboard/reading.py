"""Read a page as a person would, and fill in its forms as a browser would."""

import html
import json
import re
from html.parser import HTMLParser

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils.html import strip_tags


def words(reply, after="<main"):
    return " ".join(
        html.unescape(strip_tags(re.sub("<(div|dd)", r" <\1", reply.text[reply.text.index(after) :]))).split()
    )


def link(reply, text):
    return html.unescape(re.search(rf'<a [^>]*?href="([^"]*)"[^>]*>{re.escape(text)}</a>', reply.text)[1])


def fields(reply):
    """What the page's forms would send untouched."""
    (parser := _Fields()).feed(reply.text[reply.text.index("<main") :])
    return parser.values


def bundle(files):
    """As static/uploads.js sends them."""
    manifest = json.dumps([[path, len(content)] for path, content in files.items()])
    return {"manifest": manifest, "files": SimpleUploadedFile("files", b"".join(files.values()))}


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self.name, self.in_textarea = {}, None, False

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and "name" in given and (given.get("type") != "checkbox" or "checked" in given):
            self.values[given["name"]] = given.get("value", "on" if "checked" in given else "").replace("\n", "")
        elif tag in ("select", "textarea"):
            self.name, self.in_textarea = given["name"], tag == "textarea"
        elif tag == "option" and self.name and ("selected" in given or self.name not in self.values):
            self.values[self.name] = given.get("value", "")

    def handle_data(self, data):
        if self.in_textarea:
            self.values[self.name] = re.sub(r"\r?\n", "\r\n", data.removeprefix("\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self.name, self.in_textarea = None, False
