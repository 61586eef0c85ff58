import importlib
import io
import itertools
import json

import django.apps
import pypdf
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given
from hypothesis import strategies as st
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from apps.accounts import tokens
from apps.knowledge import fulltext
from apps.knowledge.models import Document, Passage
from apps.knowledge.rules import passages, terms
from apps.ledger import evidence
from apps.projects import organise
from tests.fake_agents import call
from tests.lab import Lab

NOTES = """\
# Optics

## Lenses

Polishing takes a café week.

```
# no heading
```

## 激光

先校准光路，再开机。
"""


def pdf(*pages, password=None):
    writer, names = pypdf.PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), ContentStream(None, None)
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        stream.set_data(f"BT /F 12 Tf 10 10 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(content := io.BytesIO())
    return content.getvalue()


class Shelf:
    def __init__(self, api, project):
        self.api, self.base = api, f"/api/projects/{project}"

    def add(self, name, content, **more):
        file = SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content)
        return self.api.post(f"{self.base}/documents", {"file": file, **more}, format="multipart").json()

    def search(self, query, **more):
        return self.api.post(f"{self.base}/library/search", {"query": query, **more}).json()

    def texts(self, query):
        return [hit["text"] for hit in self.search(query)["passages"] if not hit["name"].startswith("handbook/")]


@pytest.fixture
def shelf(api, console):
    return Shelf(api, organise.default_session(console).project_id)


@pytest.mark.parametrize("saved", [NOTES, "\ufeff" + NOTES.replace("\n", "\r\n")])
def test_words_are_found_by_their_stems_and_chinese_by_two_characters_or_one(shelf, saved):
    assert shelf.add("Notes.MD", saved, source="the wiki")["passageCount"] == 2
    for query in ("how is it POLISHED?", "cafe", "lens lenses", 'polish* OR "(', "no heading"):
        assert shelf.texts(query) == ["Polishing takes a café week.\n\n```\n# no heading\n```"], query
    for query in ("校准", "怎样校准？", "机", "激光"):
        assert shelf.texts(query) == ["先校准光路，再开机。"], query
    assert (shelf.texts("准校"), shelf.texts("?!")) == ([], [])
    found = shelf.search("校准")
    hit = found["passages"][0]
    assert (hit["heading"], hit["source"], NOTES[hit["start"] :].strip()) == ("Optics / 激光", "the wiki", hit["text"])
    assert (found["relevanceMethod"], "is off" in found["note"]) == ("lexical", True)


def test_a_word_is_found_across_a_line_end_and_within_colour_codes(shelf):
    shelf.add("a.txt", text := "The spectro-\nmeter is well-\nknown. 先校\n准。\x1b[1;31mgarnet\x1b[0m")
    assert [query for query in ("spectrometer", "known", "校准", "garnet") if shelf.texts(query) != [text]] == []


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("步\u2ed3", "步长"),
        ("\u2edb险", "风险"),
        ("\u2eda\n\u2faf", "页面"),
        ("\u2f64\u2f3e", "用户"),
        ("梯 度", "梯度"),
        ("e\ufb03cient", "efficient"),
        ("e\ufb03 cient", "efficient"),
        ("de \ufb01ne", "define"),
        ("spectro - \n meter", "spectrometer"),
        ("spectro\u00admeter", "spectrometer"),
        ("spectro\u00ad\nmeter", "spectrometer"),
        ("Schr\u00a8odinger", "Schrödinger"),
    ],
)
def test_a_word_is_found_as_a_reader_sees_it(stored, query):
    assert set(terms.of_query(query)) <= set(terms.of_text(f"A {stored}."))


def test_a_passage_does_not_end_within_a_hyphenated_word():
    text = "word " * 230 + "spectro-\nmeter " + "word " * 50
    assert any("spectro-\nmeter" in text[cut.start : cut.end] for cut in passages.cut(text, "pdf"))


def test_skipped_pages_are_named_and_a_search_that_matches_nothing_says_so(shelf, client, console):
    assert shelf.search("zzzz")["note"].startswith("No passage has any of those words.")
    assert shelf.add("a.pdf", pdf("zircon", "", "garnet", ""))["skippedPages"] == [2, 4]
    assert "are not searched, as in a.pdf" in shelf.search("zzzz")["note"]
    assert "No passage" not in shelf.search("zircon")["note"]
    client.force_login(console.user)
    page = client.get(f"{shelf.base.removeprefix('/api')}/library?query=zzzz").text
    assert ("not searched: pages 2, 4" in page, page.count("No passage has any")) == (True, 1)


def test_the_upgrade_indexes_stored_passages_again_and_finds_the_skipped_pages(shelf, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr(terms, "of_text", lambda text: [])
        added = shelf.add("a.txt", "步\u2ed3")
    Passage.objects.filter(document=added["id"]).update(page=3)
    assert shelf.texts("步长") == []
    importlib.import_module("apps.knowledge.migrations.0004_index_again").index_again(django.apps.apps, None)
    assert (shelf.texts("步长"), Document.objects.get(pk=added["id"]).skipped_pages) == (["步\u2ed3"], [1, 2])


def test_only_a_real_fence_hides_headings():
    text = "# C#\n```a``` b\n# Two ##\n````\n```\n# hidden\n````\n# Three\nc"
    assert [cut.heading for cut in passages.cut(text, "markdown")] == ["C#", "Two", "Three"]


def test_a_match_counts_by_the_share_of_the_query_that_it_holds(shelf):
    shelf.add("a.md", "# s\ngarnet mica\n# s\ngarnet slate\n# s\nslate")

    def scores(query):
        return list(fulltext.search([shelf.base.rpartition("/")[2]], query, 3, 5).values())

    whole, part = scores("garnet mica")
    assert whole == 1 > part > 0
    assert scores("garnet mica zircon beryl")[0] < 0.5


def test_versions_replace_each_other_and_stay_citable_and_other_projects_see_none(shelf, api):
    first = shelf.add("a.txt", "zirconium", source="lab book")
    assert shelf.add("a.txt", "zirconium") == first
    second = shelf.add("a.txt", "hafnium")
    assert (second["version"], second["source"], shelf.texts("zirconium hafnium")) == ("2", "lab book", ["hafnium"])
    other = Shelf(api, api.post("/api/projects", {"name": "Other"}).json()["id"])
    assert (other.texts("hafnium"), api.get(f"{other.base}/documents/{second['id']}").status_code) == ([], 404)
    assert api.delete(f"{shelf.base}/documents/{second['id']}").status_code == 204
    assert (shelf.texts("hafnium"), b"".join(api.get(f"{shelf.base}/documents/{first['id']}/content"))) == (
        [],
        b"zirconium",
    )
    handbook = shelf.search("softmax")["passages"][0]
    assert api.delete(f"{shelf.base}/documents/{handbook['documentId']}").json()["code"] == "document_built_in"


@pytest.mark.parametrize("most", [4000, 3, 0])
def test_the_rarer_word_wins_however_many_are_ranked(shelf, monkeypatch, most):
    monkeypatch.setattr(fulltext, "MAX_RANKED", most)
    shelf.add(
        "a.md", "".join(f"# s\n{text}\n" for text in ["quartz one", *["quartz mica"] * 6, "garnet", "garnet mica"])
    )
    assert shelf.texts("garnet mica")[0] == "garnet mica"


def test_what_cannot_be_read_is_refused_by_name_and_the_rest_is_added(shelf, client, console, monkeypatch):
    monkeypatch.setattr("apps.knowledge.rules.reading.MAX_BYTES", 5000)
    refused = {
        "cut.pdf": (pdf("x")[:200], "is cut short"),
        "sign-in.pdf": (b"<html>Sign in</html>", "is named as a PDF, but is not one"),
        "nothing.pdf": (b"", "is empty"),
        "n" * 200 + ".txt": (b"a", "has a name of more than 200"),
        "locked.pdf": (pdf("x", password="p"), "cannot be read as a PDF: it needs a password"),
        "scan.pdf": (pdf(""), "has no text. If it is a scan"),
        "wide.txt": ("wide".encode("utf-16"), "is not UTF-8"),
        "blank.md": (b"# Title\n\n", "has no text"),
        "big.txt": (b"a " * 3000, "is larger than"),
        "a.docx": (b"a", "is no Markdown, text or PDF"),
    }
    files = {name: content for name, (content, _) in refused.items()} | {"good.PDF": pdf("one", "<b>zircon")}
    client.force_login(console.user)
    base = shelf.base.removeprefix("/api")
    page = client.post(
        f"{base}/documents", {"files": [SimpleUploadedFile(*file) for file in files.items()]}, follow=True
    )
    assert [name for name, (_, why) in refused.items() if f"{name} {why}" not in page.text] == []
    hit = shelf.search("zircon")["passages"][0]
    assert (hit["name"], hit["page"], Document.objects.exclude(project=None).count()) == ("good.PDF", 2, 1)
    for address in (f"{base}/library?query=zircon", f"{base}/documents/{hit['documentId']}/passages/2"):
        assert "&lt;b&gt;zircon" in client.get(address, follow=True).text


@given(
    st.lists(
        st.sampled_from(["# A\n", "```\n", "word " * 90, "字" * 300, "。", "\n\n", "\f", "x" * 1300]), max_size=12
    ),
    st.sampled_from(["markdown", "text", "pdf"]),
)
def test_passages_are_small_in_order_and_leave_out_no_word(pieces, form):
    cuts = list(passages.cut(text := "".join(pieces), form))
    texts = [text[cut.start : cut.end] for cut in cuts]
    assert all(0 < len(one.encode()) <= passages.MAX_BYTES and one == one.strip() for one in texts)
    assert all(before.end <= after.start for before, after in itertools.pairwise(cuts))
    assert [sum(one.count(sign) for one in texts) for sign in "w字x"] == [text.count(sign) for sign in "w字x"]


def test_a_campaign_gets_whole_passages_within_its_budget_and_records_them_with_the_next_round(
    campaign_driver, shelf, client
):
    texts = {
        "long": "zircon " * 100,
        "short": "zircon 字",
        "copy": "zircon 字",
        "third": "a zircon b",
        "fourth": "zircon a b c d",
    }
    shelf.add("a.md", "".join(f"# {title}\n{text}\n" for title, text in texts.items()))
    secret = tokens.issue(campaign_driver.start(rounds=2).caller.user)[1]

    def ask(**more):
        return call(
            secret,
            "campaign_knowledge",
            **{"campaign_id": campaign_driver.id, "query": "zircon", "context_bytes": 40, **more},
        )

    given = ask(limit=2)
    assert ([hit["text"] for hit in given["passages"]], given["used_bytes"]) == (["zircon 字", "a zircon b"], 20)
    assert [left["reason"] for left in given["left_out"]] == ["over_budget", "duplicate", "over_limit"]
    assert (ask(limit=2), json.loads(evidence.read(given["sha256"]))["passages"]) == (given, given["passages"])
    first = campaign_driver.edit(1).submit()
    assert (later := ask(query="softmax", context_bytes=1200))["round"] == 2
    campaign_driver.finish(first)
    second = campaign_driver.submit()
    assert (first.facts.knowledge, second.facts.knowledge, ask()["code"]) == (
        [given["sha256"]],
        [later["sha256"]],
        "search_over",
    )
    campaign_driver.finish(second)
    Passage.objects.all().delete()
    assert "zircon 字" in (campaign_driver.directory / f"rounds/001/knowledge/{given['sha256']}.json").read_text()
    client.force_login(campaign_driver.caller.user)
    assert "A stable softmax" in client.get(f"/campaigns/{campaign_driver.id}/attempts/{second.id}").text
    campaign_driver.start(knowledge="off", directory=None)
    assert ask()["code"] == "knowledge_off"


def test_the_cli_on_postgresql(postgres, tmp_path):
    lab = Lab(tmp_path, DATABASE_URL=postgres())
    (tmp_path / "wiki/.git").mkdir(parents=True)
    (tmp_path / "bare").mkdir()
    unusable = {"bad.txt": "\0", "caf\udce9.txt": "x", ".git/x.txt": "x"}
    for name, text in {"notes.md": NOTES, "other.txt": "A week of mica.", **unusable}.items():
        (tmp_path / "wiki" / name).write_text(text)
    reply = lab.run("knowledge", "add", "wiki", "missing.md", "bare", "--version", "2026", code=2)
    assert [[row["name"] for row in reply[part]] for part in ("added", "refused")] == [
        ["wiki/notes.md", "wiki/other.txt"],
        ["wiki/bad.txt", "wiki/caf?.txt", "missing.md", "bare"],
    ]
    assert all(row["error"].startswith(f"{row['name']} ") for row in reply["refused"])

    def found(query):
        return [(hit["name"][5:], hit["number"]) for hit in lab.run("knowledge", "search", query)["passages"]]

    assert found("the very polished cafe's week")[:2] == [("notes.md", 1), ("other.txt", 1)]
    assert found("校准") == found("机") == [("notes.md", 2)]
    lab.run("knowledge", "remove", "wiki/notes.md")
    assert found("校准") == []
