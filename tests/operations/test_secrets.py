"""What holds a token is private, whatever the umask."""

import os
import shutil
import socket
import stat
import subprocess
import tarfile

import pytest

from ganger import Reason
from ganger.config import ClientConfig
from tests.cluster import GANGER, environment
from tests.operations.head import command, refused


@pytest.fixture(autouse=True)
def _open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("line", ["tokens issue --metrics --dir {head}", "init --dir {new}"])
def test_a_file_that_a_token_is_printed_to(head, tmp_path, line):
    words = line.format(head=head.directory, new=tmp_path / "new").split()
    with (tmp_path / "out").open("w") as output:
        subprocess.run([*GANGER, *words], stdout=output, env=environment(), check=True)
    assert (tmp_path / "out").stat().st_size and mode(tmp_path / "out") == 0o600


@pytest.mark.parametrize("line", ["reader-of-toml --toml", "gpu-* --agent"])
def test_a_printed_config_can_be_loaded(head, tmp_path, line):
    words = ["tokens", "issue", *line.split(), "--dir", head.directory]
    with (path := tmp_path / "client.toml").open("w") as output:
        subprocess.run([*GANGER, *words], stdout=output, env=environment(), check=True)
    assert ClientConfig.load(path).token


def test_a_backup_and_all_that_comes_out_of_it(head, tmp_path):
    (home := tmp_path / "home").mkdir()
    command("backup", archive := tmp_path / "backup.tar.gz", "--dir", head.directory)
    command("restore", archive, "--dir", home)
    command("tokens", "recover", "--keep=hosts", "--dir", home)
    with tarfile.open(archive) as tar:
        assert {member.mode for member in tar} == {0o600}
    files = [path for path in home.rglob("*") if path.is_file() and path.suffix != ".service"]
    assert {mode(path) for path in (archive, *files)} == {0o600}


def test_an_invitation_that_sudo_would_go_on_showing_is_refused(head, tmp_path):
    sudo = shutil.copy("/bin/sh", tmp_path / "sudo")
    agent = [*GANGER, "agent", f"--dir={tmp_path}/host", "--join", head.invitation]
    line = [sudo, "-c", '"$@"; exit $?', "sudo", *agent]
    done = subprocess.run(line, capture_output=True, text=True, env=environment(), timeout=60)
    assert done.returncode == 2 and "give - in its place" in done.stderr
    assert not (tmp_path / "host").exists()


def test_the_dashboard_prints_no_link_to_the_journal(head):
    journal, output = socket.socketpair()
    with journal, output:
        found = os.fstat(output.fileno())
        env = environment(head.directory / "client.toml")
        env["JOURNAL_STREAM"] = f"{found.st_dev}:{found.st_ino}"
        with subprocess.Popen([*GANGER, "dashboard", "--port=0"], stdout=output, env=env) as page:
            output.close()
            lines = journal.makefile()
            assert "The dashboard is up" in lines.readline()
            page.terminate()
            assert not lines.read()


def test_a_misspelt_name_is_no_successful_revocation(head):
    head.config_for("margaret")
    with refused(Reason.NOT_FOUND, "margaret's is still good"):
        head.tokens("revoke", "--user", "Margret")
