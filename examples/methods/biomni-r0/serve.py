"""Answer GET /?question=...&sequence=... on a free loopback port, with the policy's likeliest tool."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import policy
from tools import TOOLS

weights, loaded_hash = policy.load()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = dict(parse_qsl(urlsplit(self.path).query))
        sequence = asked.get("sequence", "").upper()
        if not re.fullmatch("[ACGT]+", sequence):
            self.send_error(400, "Send a question, and a sequence of A, C, G and T")
            return
        chances = policy.chances(weights, asked.get("question", ""))
        tool = max(chances, key=chances.get)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"tool": tool, "answer": TOOLS[tool](sequence), "loadedHash": loaded_hash}).encode()
        )


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    address = f"http://127.0.0.1:{server.server_port}/"
    Path("out/result.json").write_text(json.dumps({"loadedHash": loaded_hash, "address": address}))
    server.serve_forever()
