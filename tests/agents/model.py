"""A scripted model on loopback. It speaks the Messages, Responses and Chat Completions APIs, as event streams.

A script is a generator that stands for one conversation. It yields what the model does, and is sent what the
harness answers: the tool's result after a `Call`, and the next user message after a plain string.
"""

import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
_numbers = itertools.count()


@dataclass
class Call:
    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass
class Shell:
    command: str


@dataclass
class Refuse:
    status: int


def found(pattern, text):
    match = re.search(pattern, text)
    assert match, f"no {pattern} in {text}"
    return match[0]


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts, self.requests, self.errors = {}, [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, cue, script):
        """The script answers each conversation that has the cue in a user message. It is first sent that message."""
        next(script)
        self.scripts[cue] = script

    def heard(self, cue):
        return [request for request in self.requests if request.cue == cue]

    def act(self, request):
        request.cue = next((cue for cue in self.scripts if cue in request.first_words(self.scripts)), None)
        self.requests.append(request)
        if not request.tools or request.cue is None:  # a harness's own errand, such as a title
            return "ok"
        try:
            return self.scripts[request.cue].send(request.newest())
        except StopIteration:
            self.errors.append(f"{request.cue}: a request came after the script's end")
        except Exception as error:
            self.errors.append(f"{request.cue}: {repr(error)[:3000]}")
        return Refuse(400)

    def handle_error(self, *_):
        """A killed harness drops its connection."""


class Request:
    def __init__(self, body):
        self.body, self.cue, self.at = body, None, time.time()
        self.items = body.get("messages") or body["input"]
        listed = body.get("tools", []) + [tool for item in self.items for tool in item.get("tools", [])]
        self.tools = {}  # each name, with its namespace where the API has those
        for tool in listed:
            for inner in tool["tools"] if tool.get("type") == "namespace" else [tool.get("function", tool)]:
                self.tools[inner.get("name", "")] = tool["name"] if tool.get("type") == "namespace" else None

    def first_words(self, cues):
        said = (_text(item) for item in self.items if item.get("role") == "user")
        return next((text for text in said if any(cue in text for cue in cues)), "")

    def newest(self):
        """All that came after the model last spoke."""
        ours = [n for n, item in enumerate(self.items) if item.get("role") == "assistant" or "arguments" in item]
        fresh = self.items[ours[-1] + 1 if ours else 0 :]
        return "\n".join(_text(item) for item in fresh if item.get("role") not in ("system", "developer"))

    def everything(self):
        return "\n".join(map(_text, self.items))

    def resolve(self, action):
        """The tool's name as this harness lists it, and the arguments."""
        if isinstance(action, Call):
            return next((name for name in self.tools if name.endswith(action.tool)), action.tool), action.arguments
        if "exec_command" in self.tools:
            return "exec_command", {"cmd": action.command, "yield_time_ms": 30_000}  # or it replies after 10 s
        name = next(name for name in self.tools if name.lower() == "bash")
        return name, {"command": action.command, "description": "Run a command"}


def _text(value):
    if isinstance(value, dict):
        return _text(value.get("content") or value.get("text") or value.get("output") or "")
    return "\n".join(map(_text, value)) if isinstance(value, list) else value


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = {"messages": _messages, "responses": _responses, "completions": _chat}
        speak = api.get(self.path.partition("?")[0].rpartition("/")[2])
        action = self.server.act(request := Request(body)) if speak else Refuse(404)
        if isinstance(action, Refuse):
            kind = "rate_limit_error" if action.status == 429 else "invalid_request_error"
            status, kind, text = (
                action.status,
                "application/json",
                json.dumps({"error": {"type": kind, "message": kind}}),
            )
        else:
            call = None if isinstance(action, str) else (f"call_{next(_numbers)}", *request.resolve(action))
            status, kind, text = 200, "text/event-stream", "".join(speak(request, action, call))
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _messages(request, words, call):
    head = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "model": request.body["model"]}
    yield _event(
        "message_start", message={**head, "content": [], "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0}}
    )
    if call:
        yield _event(
            "content_block_start",
            index=0,
            content_block={"type": "tool_use", "id": call[0], "name": call[1], "input": {}},
        )
        yield _event(
            "content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        )
    else:
        yield _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        yield _event("content_block_delta", index=0, delta={"type": "text_delta", "text": words})
    yield _event("content_block_stop", index=0)
    why = "tool_use" if call else "end_turn"
    yield _event("message_delta", delta={"stop_reason": why}, usage={"output_tokens": OUTPUT_TOKENS})
    yield _event("message_stop")


def _responses(request, words, call):
    response = {"id": f"resp_{next(_numbers)}"}
    yield _event("response.created", response=response)
    if call:
        item = {"type": "function_call", "call_id": call[0], "name": call[1], "arguments": json.dumps(call[2])}
        item |= {"namespace": namespace} if (namespace := request.tools.get(call[1])) else {}
    else:
        item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": words}]
    yield _event("response.output_item.done", item=item)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield _event("response.completed", response={**response, "usage": usage})


def _chat(request, words, call):
    def chunk(choice, **more):
        head = {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": request.body["model"]}
        return f"data: {json.dumps({**head, 'choices': [{'index': 0, **choice}], **more})}\n\n"

    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        yield chunk({"delta": {"tool_calls": [{"index": 0, "id": call[0], "type": "function", "function": function}]}})
    else:
        yield chunk({"delta": {"role": "assistant", "content": words}})
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    yield chunk({"delta": {}, "finish_reason": "tool_calls" if call else "stop"}, usage=usage)
    yield "data: [DONE]\n\n"
