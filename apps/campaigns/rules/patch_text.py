"""Read a diff as `git diff` prints it under common settings, or say why it cannot be used."""

import re
from typing import NamedTuple

from apps.errors import Invalid

ADVICE = "Make it with `git diff --binary --no-ext-diff --no-textconv`, and without --word-diff or -w."
_HUNK = re.compile(r"@@ -[0-9]+(?:,([0-9]{1,9}))? \+[0-9]+(?:,([0-9]{1,9}))? @@")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNUSABLE = {
    r"Binary files .* differ$": "changes a binary file, and does not say how. Make it with `git diff --binary`",
    r"diff --(cc|combined) ": "is of a merge with conflicts. Resolve and stage them, and use `git diff HEAD`",
    r"[-+]Subproject commit [0-9a-f]{40}": "changes a submodule. Make it with `git diff --submodule=diff`",
}


class PatchText(NamedTuple):
    content: bytes
    options: list[str]  # for `git apply`
    has_context: bool
    old_ids: list[str]  # the beginnings of the ids of the files that it was made from


def read(text: str) -> PatchText:
    text = text.removeprefix("\ufeff")
    if re.search(r"^\x1b\[[0-9;]*mdiff --git ", text, re.MULTILINE):
        text = _COLOUR.sub("", text)
    if "\n" not in text.replace("\r\n", "") or re.search(r"^\+\+\+ .*\r$", text, re.MULTILINE):
        text = text.replace("\r\n", "\n")  # the diff itself was saved on Windows, whatever its files are like
    if not text.strip():
        raise Invalid("invalid_patch", "The patch is empty. `git diff` leaves out new files, and what is staged.")
    for pattern, problem in _UNUSABLE.items():
        if re.search(f"^{pattern}", text, re.MULTILINE):
            raise Invalid("invalid_patch", f"The patch {problem}.")
    lines = text.split("\n")
    headers = {line.removeprefix("diff --git ") for line in lines if line.startswith("diff --git ")}
    _refuse_submodule_logs(lines, headers)
    has_context = _has_context(lines)
    options = [*(["-p0"] if _lacks_prefixes(lines, headers) else []), *([] if has_context else ["--unidiff-zero"])]
    old_ids = [old for old in re.findall(r"^index ([0-9a-f]{4,64})\.\.", text, re.MULTILINE) if old.strip("0")]
    content = (text if text.endswith("\n") else f"{text}\n").encode(errors="replace")
    return PatchText(content, options, has_context, old_ids)


def _lacks_prefixes(lines: list[str], headers: set[str]) -> bool:
    """Whether its paths have no a/ and b/, as with diff.noprefix."""
    moved = [line.split(" ", 2)[2] for line in lines if line.startswith(("rename from ", "copy from "))][:1]
    if any(header.startswith(f"{path} ") for path in moved for header in headers):
        return True
    return any(header[: len(header) // 2] == header[len(header) // 2 + 1 :] for header in headers)


def _refuse_submodule_logs(lines: list[str], headers: set[str]) -> None:
    """With diff.submodule=log, a submodule's change is a line that Git would skip as a comment."""
    every = "\n".join(headers)
    for line in [line for line in lines if line.startswith("Submodule ")][:1000]:
        found = re.match(r"Submodule (.{1,1000}) (contains modified content|[0-9a-f]+\.\.)", line)
        if found and f"{found[1]}/" not in every:
            raise Invalid("invalid_patch", "The patch changes a submodule. Make it with `git diff --submodule=diff`.")


def _has_context(lines: list[str]) -> bool:
    """Whether any hunk has unchanged lines. One that is longer than its counts is refused: Git would skip the rest."""
    old = new = 0
    after_hunk = has_context = False
    for number, line in enumerate(lines, 1):
        begins_a_file = line.startswith("--- ") and number < len(lines) and lines[number].startswith("+++ ")
        if old > 0 or new > 0:
            has_context |= line[:1] in ("", " ")
            old, new = old - (line[:1] not in ("+", "\\")), new - (line[:1] not in ("-", "\\"))
        elif hunk := _HUNK.match(line):
            old, new, after_hunk = int(hunk[1] or 1), int(hunk[2] or 1), True
        elif line[:1] not in ("", " ", "+", "-", "\\") or line == "-- " or begins_a_file:
            after_hunk = False
        elif after_hunk and line[:1] in ("+", "-"):
            message = f"Line {number} of the patch lies past the end of its hunk. Correct the counts after @@."
            raise Invalid("invalid_patch", message)
    return has_context
