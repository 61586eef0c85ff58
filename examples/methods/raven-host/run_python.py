import json
import sys
from pathlib import Path

exec(compile(json.loads(Path(sys.argv[1]).read_text())["code"], "code", "exec"), {"__name__": "__main__"})
