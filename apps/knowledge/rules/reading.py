"""Extract the text of a Markdown, plain text or PDF file."""

import io
import json
import resource
import sys
import tempfile
from pathlib import Path, PurePosixPath

from apps.errors import Invalid
from apps.knowledge.rules.passages import PAGE_BREAK
from apps.runners.daemon.processes import asking
from apps.schemas import storable

FORMS = {".md": "markdown", ".markdown": "markdown", ".txt": "text", ".text": "text", ".rst": "text", ".pdf": "pdf"}
MAX_NAME = 200
MAX_BYTES = 30 * 2**20
MAX_TEXT_BYTES = 8 * 2**20
PDF_SECONDS, PDF_MEMORY = 60, 2**31


def form_of(name: str) -> str:
    if (form := FORMS.get(PurePosixPath(name).suffix.lower())) is None:
        raise refusal(name, f"is no Markdown, text or PDF file. Its name must end in one of {', '.join(FORMS)}")
    return form


def require_name(name: str) -> None:
    if name != storable(name):
        raise refusal(storable(name), "has a name that is not UTF-8. Rename it")
    if len(name) > MAX_NAME:
        raise refusal(name, f"has a name of more than {MAX_NAME} characters. Rename it")


def require_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise refusal(name, f"is larger than {MAX_BYTES // 2**20} MiB. Split it")


def text_of(name: str, content: bytes) -> str:
    require_size(name, len(content))
    form = form_of(name)
    if not content:
        raise refusal(name, "is empty")
    text = _pdf(name, content) if form == "pdf" else _plain(name, content)
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise refusal(name, f"holds more than {MAX_TEXT_BYTES // 2**20} MiB of text. Split it")
    return text


def refusal(name: str, why: str) -> Invalid:
    return Invalid("document_unusable", f"{name} {why}.", name=name)


def _plain(name: str, content: bytes) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise refusal(name, "is not UTF-8 text. Save it as UTF-8")
    return text


def _pdf(name: str, content: bytes) -> str:
    """Extract a PDF's text in a subprocess, since even a small PDF can take unbounded time and memory."""
    if b"%PDF-" not in content[:1024]:
        raise refusal(name, "is named as a PDF, but is not one. Check what was saved or downloaded")
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        try:
            answer = asking.ask(
                [sys.executable, "-m", __name__, file.name], {}, str(Path(__file__).parents[3]), PDF_SECONDS
            )
        except OSError as error:
            raise refusal(name, f"takes over {PDF_SECONDS} s to read, or holds too much text. Split it") from error
    if answer["exit_code"] and b"%%EOF" not in content[-1024:]:
        raise refusal(name, "is cut short: the end of the PDF is missing. Copy or download it again")
    if answer["exit_code"]:
        why = answer["stderr"].strip().rpartition("\n")[2][:200].rstrip(".")
        raise refusal(name, f"cannot be read as a PDF: {why or 'its reader was killed'}")
    pages = [storable(page).replace(PAGE_BREAK, "\n") for page in json.loads(answer["stdout"])]
    if not any(page.strip() for page in pages):
        raise refusal(name, "has no text. If it is a scan, run it through OCR first")
    return PAGE_BREAK.join(pages)


def _print_pages(path: str) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (PDF_MEMORY, PDF_MEMORY))
    import pypdf

    try:
        print(json.dumps([page.extract_text() for page in pypdf.PdfReader(path).pages]))
    except pypdf.errors.FileNotDecryptedError:
        sys.exit("it needs a password. Save a copy without one")
    except Exception as error:
        sys.exit(str(error) or type(error).__name__)


if __name__ == "__main__":
    _print_pages(sys.argv[1])
