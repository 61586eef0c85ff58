import json
import re
import sys
from pathlib import Path

words = set(re.findall(r"\w+", json.loads(Path(sys.argv[1]).read_text())["words"].lower()))
found = [
    text.strip() for text in Path("notes.md").read_text().split("\n\n") if words & set(re.findall(r"\w+", text.lower()))
]
Path(sys.argv[2]).write_text(json.dumps({"paragraphs": found}))
