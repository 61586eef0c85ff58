"""What callers send about machines and environments."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from apps.runners.daemon.wire import MIN_TOKEN
from apps.runners.remote import hops
from apps.schemas import AnySpelling, Arguments, Line, without_nul

MAX_PACKAGES = 200
MAX_SHARED_FOLDERS = 100
MIN_MEMORY = 10**7


def _like(pattern: str, otherwise: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} {otherwise}")
        return text

    return AfterValidator(check)


def _jumps(text: str) -> str:
    hops.parse(text)
    return text


def _source(text: str) -> str:
    if "@" in urlsplit(text).netloc:
        raise ValueError("must hold no user name or password, since it shows in logs and package lists")
    return text.rstrip("/")


def _bytes(size: Any) -> Any:
    """Parse a memory size. A bare number is bytes, so a small one is refused: it could mean MB or GB."""
    try:
        count = TypeAdapter(ByteSize).validate_python(size)
    except (ValidationError, OverflowError):
        raise ValueError("must be a size, such as 512M, 4G or 1.5GiB") from None
    if not MIN_MEMORY <= count <= 10**16:
        raise ValueError("must be at least 10M, and have its unit, as in 512M or 4G")
    return int(count)


def _words(value: Any) -> Any:
    """Split packages or channels, given as a list or as they are typed after `pip install`."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    if len(value) > 20_000:
        raise ValueError("may hold at most 20,000 characters")
    joined = re.sub(r" ?([<>=!~]+) ?", r"\1", " ".join(value.split()))
    if re.match(r"(pip3?|conda|mamba|micromamba) (un)?install\b", joined):
        raise ValueError("give only the packages, with no command before them")
    return [word.strip("'\",") for word in re.split(r" |,(?=[A-Za-z])(?![\w,.-]{0,200}\])", joined) if word.strip(",")]


_Short = Annotated[str, StringConstraints(strip_whitespace=True, max_length=64)]
_Word = Annotated[str, StringConstraints(strip_whitespace=True, max_length=255)]
_Long = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500)]
Name = Annotated[_Short, _like(r"[^\W_][\w.-]*", "must begin with a letter or digit, and hold only those and . _ -")]
Address = Annotated[_Word, _like(hops.ADDRESS, "must be a bare host name or IP address, with no user, port or scheme")]
Username = Annotated[_Word, _like(r"[^\s\x00-\x1f]+", "must be an account's name")]
RemotePath = Annotated[_Long, _like(r"|~?/[^\x00-\x1f]+", "must be a full path, or begin with ~/")]
Folder = Annotated[_Long, _like(r"~?/[^\x00-\x1f]*", "must be a full path, or begin with ~/")]
Program = Annotated[_Long, _like(r"|(~?/[^\x00-\x1f]+|[\w.-]+)", "must be a program's name or full path")]
Version = Annotated[_Word, _like(r"[0-9]+(\.[0-9]+){0,2}", "must be a version, such as 3.12")]
Spec = Annotated[
    _Word,
    _like(
        r"[A-Za-z0-9_][A-Za-z0-9._-]*(\[[A-Za-z0-9,._-]+\])?([<>=!~][A-Za-z0-9<>=!~.*+,_|-]+)?",
        "must be a package's name, with a version if you like: numpy, numpy==2.1, numpy>=2",
    ),
]
Channel = Annotated[_Long, _like(r"[A-Za-z0-9][\w./-]*|(https?|file)://[!-~]+", "must be a channel's name or URL")]
Index = Annotated[_Long, _like(r"|(https?|file)://[!-~]+", "must be a URL")]
Secret = Annotated[str, StringConstraints(min_length=1, max_length=20_000), AfterValidator(without_nul)]
Token = Annotated[str, StringConstraints(strip_whitespace=True, min_length=MIN_TOKEN, max_length=1000)]
Jumps = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=1000), AfterValidator(without_nul), AfterValidator(_jumps)
]
Memory = Annotated[int, BeforeValidator(_bytes, json_schema_input_type=str | int)]
Specs = Annotated[list[Spec], Field(max_length=MAX_PACKAGES), BeforeValidator(_words)]


class Endpoint(Arguments):
    protocol: Annotated[Literal["ssh", "http", "https"] | None, AnySpelling] = None
    host: Address | None = Field(None, description="With sshConfig, the alias on its Host line.")
    port: int | None = Field(None, ge=1, le=65535)


class Credentials(Arguments):
    """They are stored encrypted, and never given back. In a change, null removes one."""

    password: Secret | None = None
    private_key: Secret | None = None
    passphrase: Secret | None = Field(None, description="Unlocks the private key, and is not kept.")
    certificate: Secret | None = Field(
        None, description="The key's OpenSSH certificate. A new key removes the old one."
    )
    jump_password: Secret | None = None
    jump_private_key: Secret | None = Field(None, description="By default, a bastion is offered the private key.")
    jump_passphrase: Secret | None = None
    jump_certificate: Secret | None = None
    token: Token | None = Field(None, description="A direct Runner's SCIENCEDISCOVERY_RUNNER_TOKEN.")


class HostChanges(Arguments):
    """What is left out, or null, stays as it is."""

    name: Name | None = None
    endpoint: Endpoint | None = None
    username: Username | None = None
    proxy_jump: Jumps | None = Field(None, description="Bastions, as ssh's ProxyJump has them: user@host:port.")
    python: Program | None = Field(None, description="By default, the first Python 3.8+ on the account's PATH.")
    data_dir: RemotePath | None = Field(None, description="By default, a folder in the account's home.")
    restricted: bool | None = Field(None, description="Only staff and the allowed users may run work on it.")
    allowed_users: Annotated[list[Line], Field(max_length=1000)] | None = None


class NewHost(HostChanges, Credentials):
    name: Name
    connection_kind: Annotated[Literal["ssh", "direct"], AnySpelling] = "ssh"
    endpoint: Endpoint
    ssh_config: Annotated[str, StringConstraints(max_length=2**18), AfterValidator(without_nul)] | None = Field(
        None, description="The text of an ssh_config, which fills in what is not given."
    )
    host_key_fingerprint: Line | None = Field(None, description="Accepts the host key, if this is its fingerprint.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.endpoint.host:
            raise ValueError("{endpoint} needs a host")
        if self.connection_kind == "direct" and not (self.token and self.endpoint.port):
            raise ValueError("A direct Runner needs its {token}, and a port in its {endpoint}")
        if self.connection_kind == "ssh" and not (self.password or self.private_key):
            raise ValueError("An SSH machine needs a {password} or a {private_key}")
        return self


class SharingChanges(Arguments):
    """What is left out, or null, stays as it is."""

    read_only_folders: Annotated[list[Folder], Field(max_length=MAX_SHARED_FOLDERS)] | None = Field(
        None,
        description="Folders of that machine which every Project's work may read. The list replaces the one before.",
    )
    add_folder: Folder | None = Field(None, description="One more for that list.")
    remove_folder: Folder | None = Field(None, description="One to take off it.")
    allow_unsandboxed: bool | None = Field(
        None, description="While it has no sandbox, let all users run code there as its account, and not only staff."
    )


class PackageChange(Arguments):
    packages: Annotated[Specs, Field(min_length=1)]
    manager: Literal["conda", "pip"] | None = Field(
        None, description="By default conda. In an R environment the default also takes CRAN's names."
    )


class NewEnvironment(PackageChange):
    name: Name
    language: Annotated[Literal["python", "r"], AnySpelling] = "python"
    version: Version | None = Field(None, description="Of Python or R. By default, the newest.")
    packages: Specs = []


class Sources(Arguments):
    conda_channels: Annotated[
        list[Annotated[Channel, AfterValidator(_source)]], Field(min_length=1, max_length=20), BeforeValidator(_words)
    ] = ["conda-forge"]
    pip_index_url: Annotated[Index, AfterValidator(_source)] = Field("", description="Empty for pip's own default.")
