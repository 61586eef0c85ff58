"""A new user does the whole job in Chromium, with no shell, on one real server. axe-core checks the pages."""

import json
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests import sample
from tests.lab import Lab, sign_in
from tests.programs import need

pytestmark = pytest.mark.xdist_group("browser-only")
expect.set_options(timeout=120_000)
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(1)"><script>alert(2)</script></svg>'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need("redis-server", "valkey-server")
    with Lab(tmp_path_factory.mktemp("browser-only")).migrated().up() as server:
        yield server
    assert "Traceback" not in server.log()


@pytest.fixture(scope="module")
def admin(server, browser):
    sign_in(page := browser.new_page(), server.sign_in_url)
    press(page, "Create", filled={"New Project": "The lab"})
    yield page
    page.close()


@pytest.fixture
def newcomer(admin, page, request):
    """The page of a colleague whom the admin has just invited."""
    press(admin, "Invite", filled={"Invite a colleague": request.node.name[-20:]})
    sign_in(page, admin.locator("#secret").inner_text())
    admin.goto(admin.get_by_role("link", name="Back to").evaluate("link => link.href"))
    return page


def press(page, name, role="button", filled=None):
    for label, text in (filled or {}).items():
        page.get_by_label(label).fill(text)
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def check_accessibility(page):
    found = Axe().run(page).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert not [(one["id"], node["html"][:200]) for one in serious for node in one["nodes"]], page.url


def test_from_an_empty_lab_to_a_final(newcomer):
    page = newcomer
    check_accessibility(page)
    press(page, "Run the example campaign")
    expect(page.locator("details.attempt")).to_contain_text(re.compile("PASS|FAIL"))

    press(page, "New candidate", "link")
    wrong = "def moving_average(values, width):\n    return []\n"
    press(page, "Submit the round", filled={"smooth.py": wrong, "Hypothesis": "Do nothing"})
    expect(page.locator("details.attempt", has_text="Do nothing")).to_contain_text("FAIL")

    press(page, "Submit a round", filled={"Hypothesis": "Kept", "Candidate's folder": "typo"})
    expect(page.get_by_role("alert")).to_contain_text("typo")
    expect(page.get_by_label("Hypothesis")).to_have_value("Kept")

    page.get_by_label("Why the search ends").fill("Enough")
    for answer in ("Go back", "Run the final"):
        page.get_by_role("button", name="Run the final").click()
        page.get_by_role("dialog").get_by_role("button", name=answer).click()
    expect(page.locator(".result")).to_contain_text(re.compile(r"Final\s+(PASS|FAIL)"))
    expect(page.get_by_role("alert")).to_have_count(0)
    check_accessibility(page)


def test_from_an_empty_lab_to_a_sweeps_best_model(newcomer):
    page = newcomer
    page.emulate_media(color_scheme="dark"), page.set_viewport_size({"width": 375, "height": 700})
    press(page, "Run the example sweep")
    expect(page.locator("h1")).to_contain_text("succeeded")
    check_accessibility(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    best = page.locator(".result code").inner_text()
    press(page, "The best trial's files", "link")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download models/").click()
    assert f"lr = {json.loads(download.value.path().read_text())['learning_rate']}" == best


def test_a_folder_is_uploaded_and_its_svg_runs_nothing(newcomer, tmp_path):
    page = newcomer
    sample.write(tmp_path / "study", {"src/hello.py": "print('first')", "plot.svg": SVG})
    press(page, "Add files")
    page.get_by_label("Or a folder").set_input_files(tmp_path / "study")
    press(page, "Upload"), press(page, "study/", "link")
    press(page, "plot.svg", "link")
    expect(page.get_by_role("img", name="plot.svg")).to_have_js_property("naturalWidth", 9)
    press(page, "study", "link"), press(page, "src/", "link")
    expect(page.get_by_role("link", name="hello.py")).to_be_visible()


@pytest.mark.slow
def test_a_script_is_written_edited_and_run(newcomer):
    page = newcomer
    press(page, "Add files"), check_accessibility(page), press(page, "New file", "link")
    press(page, "Save", filled={"Name": "hello.py", "Text": "print('first')"}), press(page, "Edit", "link")
    press(page, "Save", filled={"hello.py": "print('second')"})
    press(page, "Run it", "link"), press(page, "Run it")
    expect(page.locator("#log")).to_contain_text("second")
    check_accessibility(page)


@pytest.mark.slow
def test_a_double_click_and_a_reload_make_one_of_each(newcomer):
    page = newcomer
    page.get_by_label("New Project").fill("Once")
    with page.expect_navigation():
        page.get_by_role("button", name="Create").evaluate(
            "button => { button.click(); setTimeout(() => button.click()); }"
        )
    page.get_by_label("Find anything").fill("once")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Once")).to_have_count(1)
    press(page, "Account", "link"), press(page, "Make a token", filled={"What it is for": "laptop"})
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("done already")
    expect(page.get_by_role("button", name="Revoke")).to_have_count(1)
