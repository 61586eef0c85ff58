from typing import Any

from django import forms

from apps.runners.arguments import Credentials, HostChanges, NewHost, SharingChanges
from apps.runners.models import Host, Sharing
from apps.web.forms import ArgumentsForm, LinesField

_PLAIN = {"spellcheck": "false", "autocapitalize": "off", "autocomplete": "off"}
_ENDPOINT = ("protocol", "host", "port")
_GROUPS = {
    Host.Kind.SSH: {
        "Machine": ["name", "host", "port", "username"],
        "Sign in with a password or a key": ["password", "passphrase", "private_key", "certificate"],
        "Import from ssh_config": ["ssh_config"],
        "Behind a bastion": ["proxy_jump", "jump_password", "jump_private_key", "jump_passphrase", "jump_certificate"],
        "More settings": ["python", "data_dir", "restricted", "allowed_users"],
    },
    Host.Kind.DIRECT: {
        "Machine": ["name", "host", "port", "protocol"],
        "Token": ["token"],
        "More settings": ["restricted", "allowed_users"],
    },
}


def _text(label: str, hint: str = "", placeholder: str = "", *, rows: int = 0) -> forms.CharField:
    attributes: dict[str, Any] = {**_PLAIN, "placeholder": placeholder}
    widget = forms.Textarea({**attributes, "rows": rows}) if rows else forms.TextInput(attributes)
    return forms.CharField(label=label, help_text=hint, required=False, widget=widget)


def _secret(label: str, hint: str = "") -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"}, render_value=True)
    return forms.CharField(label=label, help_text=hint, required=False, strip=False, widget=widget)


class HostForm(ArgumentsForm):
    name = _text("Name", "What people and agents will call it.", "gpu-1")
    host = _text("Host", "Its name or IP address.")
    port = forms.IntegerField(required=False)
    protocol = forms.ChoiceField(required=False, choices=[("http", "http"), ("https", "https")])
    username = _text("Account", "The user name there. It needs no root.")
    password = _secret("Password")
    private_key = _text("Private key", "Paste the file that has no .pub in its name.", rows=3)
    certificate = _text("Certificate", "Only if the site signs keys. Paste the file that ends in -cert.pub.", rows=2)
    passphrase = _secret("Key's passphrase", "Only if the key has one. It is not kept.")
    ssh_config = _text("ssh_config", "Paste it, and give the alias as the Host above. It fills in the rest.", rows=5)
    proxy_jump = _text("ProxyJump", "Several are separated by commas.", "user@bastion:22")
    jump_password = _secret("Bastion's password")
    jump_private_key = _text("Bastion's key", "By default it is offered the machine's key.", rows=3)
    jump_passphrase = _secret("Passphrase of the bastion's key")
    jump_certificate = _text("Certificate of the bastion's key", rows=2)
    token = _secret("Token", "The SCIENCEDISCOVERY_RUNNER_TOKEN that it was started with.")
    python = _text("Python", "Only if no Python 3.8+ is on the account's PATH.")
    data_dir = _text("Data directory", "For workspaces and environments. By default, a folder in the account's home.")
    restricted = forms.BooleanField(required=False, label="Only staff and the users named here may use it")
    allowed_users = _text("Allowed users", "Separated by spaces or commas.")

    def __init__(self, data: Any, kind: Host.Kind, host: Host | None = None) -> None:
        super().__init__(data, initial=_initial(host) if host else {})
        self.kind = kind
        self._groups = {title: names for title, names in _GROUPS[kind].items() if not (host and "ssh_config" in names)}
        self.fields = {name: self.fields[name] for names in self._groups.values() for name in names}
        self.fields["port"].widget.attrs["placeholder"] = "22" if kind == Host.Kind.SSH else "4311"
        for name in self.fields.keys() & Credentials.model_fields if host else ():
            self.fields[name].widget.attrs["placeholder"] = "Leave empty to keep what is stored"

    def groups(self) -> list[tuple[str, bool, list[forms.BoundField]]]:
        """The form's sections: each one's title, whether it starts open, and its fields."""
        groups = []
        for index, (title, names) in enumerate(self._groups.items()):
            fields = [self[name] for name in names]
            is_used = any(field.errors or field.value() for field in fields if field.name != "data_dir")
            groups.append((title, index < 2 or is_used, fields))
        return groups

    def new(self) -> NewHost:
        given = self._nested(self.given())
        if self.kind == Host.Kind.DIRECT:
            given["endpoint"].setdefault("port", 4311)
        return NewHost.parse({**given, "connection_kind": self.kind.value})

    def changes(self) -> HostChanges:
        emptied = dict.fromkeys(self.fields.keys() & {"proxy_jump", "python", "data_dir"}, "")
        given = self._nested(emptied | self.given())
        return HostChanges.parse({name: given[name] for name in given.keys() & HostChanges.model_fields})

    def credentials(self) -> Credentials:
        return Credentials.parse(
            {name: value for name, value in self.given().items() if name in Credentials.model_fields}
        )

    def field_for(self, where: str) -> str:
        return where.removeprefix("endpoint.").partition(".")[0]

    def _nested(self, given: dict[str, Any]) -> dict[str, Any]:
        endpoint = {name: given.pop(name) for name in _ENDPOINT if name in given}
        users = given.get("allowed_users", "").replace(",", " ").split()
        return {**given, "endpoint": endpoint, "allowed_users": users}


class SharingForm(ArgumentsForm):
    read_only_folders = LinesField(
        required=False,
        label="Read-only folders",
        help_text="One on each line, such as a data set or a model cache. Every Project's work here can read them.",
    )
    allow_unsandboxed = forms.BooleanField(
        required=False,
        label="While it has no sandbox, let all users run code here",
        help_text="Their code can then read and change all that the machine's account can. Otherwise only staff may.",
    )

    def __init__(self, data: Any, sharing: Sharing) -> None:
        folders = list(sharing.read_only_folders)
        super().__init__(data, initial={"read_only_folders": folders, "allow_unsandboxed": sharing.allow_unsandboxed})

    def changes(self) -> SharingChanges:
        return SharingChanges.parse(self.cleaned_data)

    def field_for(self, where: str) -> str:
        return "read_only_folders"


def _initial(host: Host) -> dict[str, Any]:
    same = ("name", "port", "protocol", "username", "proxy_jump", "python", "data_dir", "restricted")
    users = " ".join(user.username for user in host.allowed_users.all())
    return {**{name: getattr(host, name) for name in same}, "host": host.address, "allowed_users": users}
