"""What an action raises when it will not do what was asked. Each entry point renders these in one place."""

from typing import Any, ClassVar


class Refusal(Exception):
    """The message names the cause and what to do next. The code is for programs, and is never renamed."""

    http_status: ClassVar[int]

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def document(self) -> dict[str, Any]:
        return {"error": self.message, "code": self.code, "details": self.details}


class Invalid(Refusal):
    http_status = 400


class Forbidden(Refusal):
    http_status = 403


class NotFound(Refusal):
    http_status = 404


class Conflict(Refusal):
    http_status = 409


class TooLarge(Refusal):
    http_status = 413


class TooMany(Refusal):
    http_status = 429


class Unavailable(Refusal):
    http_status = 503


class Outage(Unavailable):
    """The server's disk or database. Nothing is wrong with the request or the work, which can go on afterwards."""


SERVER_ERROR = Refusal("server_error", "The server failed. Its log has the cause.")
