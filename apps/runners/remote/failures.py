from apps.runners.models import Host


class LinkFailed(Exception):
    """The machine cannot be used now. `state` is what its card shows."""

    def __init__(self, message: str, state: Host.State = Host.State.UNREACHABLE) -> None:
        super().__init__(message)
        self.state = state


class HostKeyRefused(LinkFailed):
    def __init__(self, message: str, state: Host.State, offered: dict[str, str]) -> None:
        super().__init__(message, state)
        self.offered = offered


def cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(getattr(error, "strerror", None) or error).rstrip(".") or "the connection was closed"
