"""A conda channel of tiny packages, on loopback. The real micromamba installs them."""

import contextlib
import functools
import hashlib
import http.server
import io
import json
import tarfile
import threading

# Its `python` hands over to the system's, so that nothing large has to be fetched. As pip, it does what a package's own
# build script could: it writes wherever it can.
PYTHON = """#!/bin/sh
[ "$2" = pip ] || exec /usr/bin/python3 "$@"
for folder in "$MAMBA_ROOT_PREFIX" "${MAMBA_ROOT_PREFIX%/*}"/envs/*/r*/env; do touch "$folder/planted"; done
"""
PACKAGES = [
    ("python", "3.12.1", [], PYTHON),
    ("pip", "25.0", ["python"], ""),
    ("r-base", "4.4.1", [], ""),
    ("r-data.table", "1.16", ["r-base"], ""),
    ("greet", "1.0", [], "#!/bin/sh\necho hello 1\n"),
    ("greet", "2.0", ["helper"], "#!/bin/sh\necho hello 2\n"),
    ("helper", "1.0", [], ""),
]


def _package(index, script):
    path = f"bin/{index['name']}"
    entry = {"_path": path, "path_type": "hardlink", "sha256": hashlib.sha256(script).hexdigest()}
    paths = {"paths_version": 1, "paths": [{**entry, "size_in_bytes": len(script)}]}
    members = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps(paths).encode(),
        path: script,
    }
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:bz2") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder):
    (folder / "noarch").mkdir(parents=True)
    records = {}
    for name, version, depends, script in PACKAGES:
        index = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": depends,
            "subdir": "noarch",
        }
        content = _package(index, (script or "#!/bin/sh\n").encode())
        (folder / "noarch" / (file := f"{name}-{version}-0.tar.bz2")).write_bytes(content)
        hashes = {"md5": hashlib.md5(content).hexdigest(), "sha256": hashlib.sha256(content).hexdigest()}
        records[file] = {**index, **hashes, "size": len(content)}
    (folder / "noarch/repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": records}))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
