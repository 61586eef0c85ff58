import contextlib
import hashlib
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from apps.errors import Invalid
from apps.runners.arguments import PackageChange
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Parcel
from apps.runners.remote import hops, ssh_config

HOPS = st.builds(
    hops.Hop,
    st.sampled_from(["", "ada", "ada@lab.org"]),
    st.sampled_from(["gate", "10.0.0.1", "::1"]),
    st.integers(1, 65535),
)
KEYWORDS = st.sampled_from(["Host", "Match", "HostName", "Port", "User", "ProxyJump", "IdentityFile", "#", ""])
VALUES = st.sampled_from(["a", "b", "*", "!a", "none", "22", "all", "host a", "final", '"', "%h", "%", "a,b", ""])


@given(st.lists(HOPS, max_size=hops.MAX_JUMPS))
def test_bastions_are_read_as_they_were_written(way):
    assert hops.parse(" , ".join(map(str, way))) == way


@given(st.lists(st.tuples(KEYWORDS, st.sampled_from([" ", "=", "\t"]), VALUES).map("".join), max_size=8))
def test_any_ssh_config_gives_an_entry_or_a_reason(lines):
    with contextlib.suppress(Invalid):
        entry = ssh_config.lookup("\n".join(["Host a", *lines]), "a")
        assert len(hops.parse(entry.proxy_jump)) <= hops.MAX_JUMPS


@given(st.text(" ,-=<>[]./:@'ab1\n", max_size=20))
def test_no_typed_package_becomes_an_option_or_an_address(typed):
    with contextlib.suppress(Invalid):
        for spec in PackageChange.parse({"packages": typed}).packages:
            assert spec[0].isalnum()
            assert not set(spec) & set(" /:@")


@given(st.lists(st.binary(max_size=30), max_size=5), st.integers(1, 40))
def test_files_arrive_whole_wherever_the_stream_is_cut_into_chunks(contents, size):
    files = {str(n): [hashlib.sha256(content).hexdigest(), 0o644, len(content)] for n, content in enumerate(contents)}
    stream = b"".join(contents)
    with tempfile.TemporaryDirectory() as folder:
        chunks = (stream[start : start + size] for start in range(0, len(stream), size))
        assert transfer.receive(str(Path(folder).resolve()), files, Parcel(len(stream), chunks)) == []
        assert [Path(folder, name).read_bytes() for name in files] == contents


def test_a_match_that_cannot_be_judged_is_skipped_and_no_command_is_run(tmp_path):
    blocks = [f'Match ex""ec "touch {tmp_path}/ran"', f"match all EXEC 'touch {tmp_path}/ran'", "Match tagged x"]
    config = "".join(f"{line}\n Port 1\n" for line in blocks) + "Match host exec-node\n User ada\n"
    entry = ssh_config.lookup(config + "Host exec-node\n ProxyJump none\nHost *\n ProxyCommand nc %h", "exec-node")
    assert (entry.port, entry.username, list(tmp_path.iterdir())) == (None, "ada", [])
