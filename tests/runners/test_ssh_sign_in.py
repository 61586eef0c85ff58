"""Certificates and second factors: against OpenSSH, and for PAM's prompts against paramiko's server."""

import socket
import subprocess
import threading

import paramiko
import pytest

from apps.errors import Invalid
from apps.runners.remote import authentication, hops, keys, ssh_config
from apps.runners.remote.failures import LinkFailed
from tests.programs import need
from tests.sshd import PASSWORD, keygen

HOSTS = "/api/remote-hosts"


def certify(key, authority, *options):
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "t", "-n", "ada", *options, f"{key}.pub"], check=True)
    return key.with_name(f"{key.name}-cert.pub").read_text()


def sign_in(sock, key=None, certificate=None, password=None):
    """What is wrong, or nothing."""
    with paramiko.Transport(sock) as transport:
        transport.start_client()
        try:
            given = authentication.Credentials(key, certificate, password)
            authentication.authenticate(transport, hops.Hop("ada", "box", 22), given)
        except LinkFailed as failure:
            return str(failure)
        return ""


@pytest.fixture(scope="module")
def certifying(machine):
    keygen(machine.folder / "authority")
    return machine.serve(f"TrustedUserCAKeys {machine.folder}/authority.pub")


def test_a_certificate_is_found_beside_its_key_named_when_it_expires_and_renewed(cli, api, certifying, tmp_path):
    authority, key = certifying.machine.folder / "authority", tmp_path / "key"
    keygen(key), certify(key, authority, "-V", "20200101:20200102")
    where = f"ada@127.0.0.1:{certifying.port}"
    card = cli.run("runner", "add", "box", where, "--key", str(key), "--fingerprint", certifying.fingerprint)
    assert (card["state"], "certificate expired at 2020-01-0" in card["problem"]) == ("credentials_refused", True)

    keygen(other := tmp_path / "other")
    for text, cause in [
        (certify(other, authority), "for another key"),
        (certify(key, authority, "-h"), "no OpenSSH user certificate"),
        ((tmp_path / "key.pub").read_text(), "no OpenSSH user certificate"),
    ]:
        assert cause in api.put(f"{HOSTS}/box/credentials", {"certificate": text}).json()["error"]
    card = api.put(f"{HOSTS}/box/credentials", {"certificate": certify(key, authority)}).json()
    assert (card["state"], card["credentials"]) == ("connected", ["certificate", "private_key"])
    card = api.put(f"{HOSTS}/box/credentials", {"privateKey": other.read_text()}).json()
    assert (card["state"], card["credentials"]) == ("credentials_refused", ["private_key"])


@pytest.mark.parametrize("kind", [("ecdsa",), ("rsa", "-b", "2048")], ids=lambda kind: kind[0])
def test_certificates_of_the_other_kinds_of_key(certifying, tmp_path, kind):
    key = keygen(tmp_path / "key", *kind)
    certificate = certify(tmp_path / "key", certifying.machine.folder / "authority")
    assert sign_in(("127.0.0.1", certifying.port), key, certificate) == ""


def test_a_bare_key_is_offered_after_a_refused_certificate(certifying, tmp_path):
    machine = certifying.machine
    keygen(tmp_path / "stranger")
    (tmp_path / "key.pub").write_text((machine.folder / "client.pub").read_text())
    assert sign_in(("127.0.0.1", certifying.port), machine.key, certify(tmp_path / "key", tmp_path / "stranger")) == ""


def test_a_server_that_wants_more_than_the_key_says_what(machine):
    server = machine.serve("AuthenticationMethods publickey,password")
    address = ("127.0.0.1", server.port)
    assert "accepted the key of ada, and also wants the password" in sign_in(address, machine.key)
    assert "accepted the key of ada, and refused the password" in sign_in(address, machine.key, password="wrong")
    assert sign_in(address, machine.key, password=PASSWORD) == ""
    server.options = ["AuthenticationMethods publickey,keyboard-interactive", "KbdInteractiveAuthentication yes"]
    server.restart()
    problem = sign_in(address, machine.key)
    assert "accepted the key of ada, and wants a second factor (keyboard-interactive)" in problem
    assert "self-managed Runner" in problem


class Prompting(paramiko.ServerInterface):
    def __init__(self, prompts):
        self.prompts, self.heard = list(prompts), []

    def get_allowed_auths(self, username):
        return "keyboard-interactive"

    def check_auth_interactive(self, username, submethods):
        return self.check_auth_interactive_response([])

    def check_auth_interactive_response(self, responses):
        self.heard += responses
        return paramiko.InteractiveQuery("", "", self.prompts.pop(0)) if self.prompts else paramiko.AUTH_SUCCESSFUL


@pytest.mark.parametrize(
    ("prompts", "heard", "said"),
    [
        (["Password: "], [PASSWORD], ""),
        (["Password: ", "Password: "], [PASSWORD], "refused the password of ada"),
        (["Password: ", "Your answer: "], [PASSWORD], "asks for a second factor ('Your answer:')"),
        (["Verification code: "], [], "asks for a second factor ('Verification code:')"),
    ],
)
def test_the_password_is_never_given_as_a_code(tmp_path, prompts, heard, said):
    near, far = socket.socketpair()
    with paramiko.Transport(far) as server:
        server.add_server_key(keys.load(keygen(tmp_path / "host")))
        server.start_server(threading.Event(), pam := Prompting(prompts))
        problem = sign_in(near, password=PASSWORD)
    assert (said in problem, bool(problem), pam.heard) == (True, bool(said), heard)


@pytest.mark.parametrize(
    "config",
    [
        "Host a\n ProxyCommand none\nHost *\n ProxyJump gate",
        "Host a\n ProxyCommand=None\n ProxyJump gate",
        "Host a\n ProxyCommand none\nHost *\n ProxyCommand nc %h",
        "Host a\n ProxyJump gate\nHost *\n ProxyCommand none",
        "Host a\n ProxyCommand nc %h\n ProxyCommand none",
    ],
)
def test_the_first_proxy_line_wins_as_in_ssh(tmp_path, config):
    (tmp_path / "config").write_text(config)
    real = subprocess.check_output([need("ssh"), "-G", "-T", "-F", tmp_path / "config", "a"], text=True)
    if "\nproxycommand " in real:
        with pytest.raises(Invalid, match="uses ProxyCommand"):
            ssh_config.lookup(config, "a")
    else:
        assert ssh_config.lookup(config, "a").proxy_jump == ("gate:22" if "\nproxyjump gate" in real else "")
