"""The real Inspire CLI, and a made-up service on loopback for it to talk to. Only for an isolated process.

The service has the requests and fields that the CLI's source uses. The real one has never been seen.
"""

import fcntl
import json
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests import clis

VERSIONS = ("7.1.14", "6.2.0")
BILLED = "分布式训练"
OPTIONS = ["--workspace=lab", "--project", BILLED, "--group=room", "--quota=1,8,64", "--image=registry.test/torch:2"]
EXTRA = {
    "job": ["-c", "python train.py", "--nodes=2"],
    "hpc": ["-c", "srun hostname"],
    "notebook": [],
    "ray": ["-c", "python tune.py", "--worker=name=w;image=registry.test/torch:2;group=room;quota=1,8,64;min=2;max=3"],
    "serving": ["-c", "vllm serve", "--model=tiny", "--port=8000"],
}
SERVICES = {"train": "job", "hpc": "hpc", "notebook": "notebook", "ray": "ray", "inference_serving": "serving"}
# For each kind: its id's field and prefix, and the key of a list.
SHAPES = {
    "job": ("job_id", "job", "jobs"),
    "hpc": ("job_id", "hpc-job", "jobs"),
    "notebook": ("notebook_id", "notebook", "list"),
    "ray": ("ray_job_id", "rj", "items"),
    "serving": ("inference_serving_id", "sv", "inference_servings"),
}
WORKSPACE, USER = f"ws-{uuid.UUID(int=1)}", {"id": f"user-{uuid.UUID(int=2)}", "name": "lab"}
GROUPS = {"logic_compute_groups": [{"logic_compute_group_id": f"lcg-{uuid.UUID(int=3)}", "name": "room"}]}
PROJECTS = {name: f"project-{uuid.UUID(int=number)}" for number, name in enumerate((BILLED, "other"), 4)}
GPU = {"gpu_type": "H100", "gpu_type_display": "H100"}
PRICES = [
    {
        "quota_id": "quota-1",
        "gpu_count": 1,
        "cpu_count": 8,
        "memory_size_gib": 64,
        "gpu_info": GPU,
        "cpu_info": {"cpu_type": "x"},
    }
]
IMAGE = {"image_id": f"image-{uuid.UUID(int=6)}", "name": "torch:2", "address": "registry.test/torch:2"}
CATALOG = {
    "GetUserDetail": USER,
    "ListLogicComputeGroups": GROUPS,
    "GetLogicComputeGroupResourceSpecPrices": {"lcg_resource_spec_prices": PRICES},
    "ListProjects": {
        "items": [
            {"id": id, "name": name, "priority_name": "10", "remain_budget": 99} for name, id in PROJECTS.items()
        ],
        "total": len(PROJECTS),
    },
    "GetInferenceServingUserProjectList": {"projects": [{"id": id, "name": name} for name, id in PROJECTS.items()]},
    "ListImages": {"images": [IMAGE]},
    "ListModels": {"list": [{"model_id": f"model-{uuid.UUID(int=7)}", "name": "tiny", "version": "1"}], "total": 1},
    "ListJobInstances": {"items": [{"name": "worker-0"}], "total": 1},
    "GetJobLog": {"logs": [{"message": "loss 0.4", "timestamp_ms": "1", "pod_name": "worker-0"}], "total": 1},
}
OLD_PATHS = {
    "/api/v1/logs/train": "GetJobLog",
    "/api/v1/user/detail": "GetUserDetail",
    "/api/v1/project/list": "ListProjects",
    "/api/v1/logic_compute_groups/list": "ListLogicComputeGroups",
    "/api/v1/resource_prices/logic_compute_groups/": "GetLogicComputeGroupResourceSpecPrices",
}


def program(version):
    return clis.FOLDER / f"inspire-{version}/bin/inspire"


def install():
    clis.FOLDER.mkdir(exist_ok=True)
    with (clis.FOLDER / "inspire-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for version in (version for version in VERSIONS if not program(version).exists()):
            subprocess.run(
                [*clis.UV, "venv", "--clear", "--python", sys.executable, folder := program(version).parents[1]],
                check=True,
            )
            subprocess.run([*clis.UV, "pip", "install", "--python", folder, f"inspire-skill=={version}"], check=True)


def create(kind, name, *more):
    return [kind, "create", "-n", name, *OPTIONS, *EXTRA[kind], *more]


class Service(ThreadingHTTPServer):
    """`faults[action]` has, for each next request, whether to act first, and a status, an error code or "drop"."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.home, self.rows, self.requests, self.faults = home, [], [], defaultdict(list)
        self.first_state = "QUEUING"
        self.sign_in("second"), self.sign_in("first")
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sign_in(self, account):
        folder, url = self.home / ".inspire/accounts" / account, f"http://127.0.0.1:{self.server_port}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.toml").write_text(
            f'[auth]\nusername = "{account}"\npassword = "made-up"\n[api]\nbase_url = "{url}"\n'
        )
        cookie = {"name": "inspire-session", "value": account, "domain": "127.0.0.1", "path": "/"}
        session = {
            "created_at": time.time(),
            "base_url": url,
            "login_username": account,
            "user_detail": USER,
            "storage_state": {"cookies": [cookie]},
            "workspace_id": WORKSPACE,
            "all_workspace_ids": [WORKSPACE],
            "all_workspace_names": {WORKSPACE: "lab"},
            "all_workspace_fair_scheduling": {WORKSPACE: False},
        }
        (folder / "web_session.json").write_text(json.dumps(session))
        (self.home / ".inspire/current").write_text(f"{account}\n")

    def add(self, kind, name, state, account="first", project=BILLED, sent=None):
        field, prefix, _ = SHAPES[kind]
        row = {"kind": kind, "account": account, "sent": sent, field: f"{prefix}-{uuid.uuid4()}", "name": name}
        row |= {
            "job_name": name,
            "workspace_id": WORKSPACE,
            "created_by": USER,
            "created_at": str(time.time_ns() // 10**6),
        }
        self.rows.insert(0, row | {"project_name": project, "project": {"name": project}, "status": _word(kind, state)})
        return self.rows[0]

    def set(self, name, state):
        for row in self.named(name):
            row["status"] = _word(row["kind"], state)

    def named(self, name):
        return [row for row in self.rows if row["name"] == name]

    def act(self, account, service, action, body):
        if action in CATALOG or service not in SERVICES:
            return CATALOG.get(action, {})
        field, _, listed = SHAPES[kind := SERVICES[service]]
        rows = [row for row in self.rows if (row["kind"], row["account"]) == (kind, account)]
        if action.startswith("Create"):
            project = next(name for name, id in PROJECTS.items() if id == body["project_id"])
            row = self.add(kind, body.get("name") or body["job_name"], self.first_state, account, project, body)
            return {field: row[field]}
        if action in ("ListJobs", "ListNotebooks", "ListServings"):
            rows = [row for row in rows if (body.get("filter_by", body).get("keyword") or "") in row["name"]]
            size, page = body["page_size"], body.get("page_num") or body.get("page") or 1
            return {listed: rows[(page - 1) * size : page * size], "total": len(rows)}
        if not action.startswith(("Get", "Stop", "Delete")) or field not in body:
            return {}
        if (row := next((row for row in rows if row[field] == body[field]), None)) is None:
            return None
        if action.startswith("Stop"):
            row["status"] = _word(kind, "STOPPED")
        elif action.startswith("Delete"):
            self.rows.remove(row)
        return row


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        action = OLD_PATHS.get(url.path) or parse_qs(url.query).get("Action", [url.path])[0]
        account = self.headers["Cookie"].partition("inspire-session=")[2].partition(";")[0]
        service.requests.append((account, action))
        acts, fault = service.faults[action].pop(0) if service.faults[action] else (True, None)
        result = service.act(account, url.path.rpartition("/")[2], action, body) if acts else {}
        fault = "ResourceNotFound" if result is None else fault
        if fault == "drop":
            self.close_connection = True
            return
        error = {"Error": {"Code": fault, "Message": "made up"}} if isinstance(fault, str) else {}
        reply = {"code": 0, "data": result} if "/v1/" in url.path else {"ResponseMetadata": error, "Result": result}
        content = json.dumps({} if isinstance(fault, int) else reply).encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def _word(kind, state):
    return f"job_{state.lower()}" if kind == "job" else state


def with_a_notebook_here(folder, version="7.1.14"):
    """The CLI, but for the commands that need a notebook's SSH tunnel: there, this machine is the notebook."""
    (path := folder / "inspire").write_text(f"""#!/bin/bash
case "$*" in
  *"notebook connection"*) echo "Connected to the notebook." ;;
  *"notebook exec"*) sh -c "${{@: -1}}" ;;
  *) exec {program(version)} "$@" ;;
esac
""")
    path.chmod(0o755)
    return path
