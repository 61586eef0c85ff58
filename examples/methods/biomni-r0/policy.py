"""The policy: a softmax over the tools. Its weights give each word a score for each tool."""

import hashlib
import json
import math
import re
from pathlib import Path

from tools import TOOLS


def load():
    """The weights, and the hash of the very bytes that they were read from."""
    content = Path("in/weights").read_bytes()
    return json.loads(content), hashlib.sha256(content).hexdigest()


def read_lines(name):
    return [json.loads(line) for line in Path("in", name).read_text().splitlines()]


def words(question):
    return sorted(set(re.findall(r"[a-z]+", question.lower())))


def chances(weights, question):
    known = [weights[word] for word in words(question) if word in weights]
    scores = {tool: sum(row[tool] for row in known) for tool in TOOLS}
    odds = {tool: math.exp(score - max(scores.values())) for tool, score in scores.items()}
    return {tool: odd / sum(odds.values()) for tool, odd in odds.items()}
