"""A failed job says what went wrong, in words that its owner can act on."""

import pytest

import ganger
from ganger.system.exit_codes import describe_exit
from ganger_agent.keeper import tree
from ganger_dashboard import shapes
from tests.cluster import unique

CRASH = "python3 -c 'import signal; signal.raise_signal(signal.SIGSEGV)'"


@pytest.mark.parametrize("script", [f"exec {CRASH}", f"{CRASH}; exit $?"], ids=["own", "shell"])
def test_a_death_by_signal_is_named_everywhere(cluster, script):
    name, said = unique(), "exited with code 139 (SIGSEGV, Segmentation fault)"
    command = ["sh", "-c", f"ulimit -c 0; {script}"]
    assert said in cluster.ganger("run", "--name", name, "--", *command, expect=1).stderr
    shown = cluster.ganger("get", name).stdout
    assert said in shown and "139 (SIGSEGV)" in shown
    assert said in cluster.ganger("events", name).stdout
    job = cluster.client.get(name)
    [attempt] = ganger.as_manifest(job)["status"]["ganger"]["replicas"][0]["attempts"]
    assert (attempt["exitCode"], attempt["signal"]) == (139, "SIGSEGV")
    assert shapes.job_in_full(job)["replicas"][0]["attempts"][0]["signal"] == "SIGSEGV"


def test_the_keeper_and_the_sdk_name_the_same_signals():
    assert [*map(tree._describe_exit, range(256))] == [*map(describe_exit, range(256))]
    assert [code for code in range(256) if "SIG" in describe_exit(code)] == [*range(129, 160)]


def test_a_folder_that_the_hosts_lack_is_named_with_the_flag_that_helps(cluster, tmp_path):
    failed = cluster.ganger("run", "--chdir", tmp_path / "absent", "--", "echo", "hi", expect=1)
    assert f"{tmp_path}/absent': No such file" in failed.stderr and "--chdir" in failed.stderr
    assert "--workdir" in failed.stderr
    (tmp_path / "there").mkdir()
    for folder in (tmp_path / "there", "there"):
        done = cluster.ganger("run", "--chdir", folder, "--", "pwd", cwd=tmp_path)
        assert done.stdout == f"{tmp_path}/there\n"


def test_a_removed_current_folder_is_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(ganger.GangerError, match="--chdir"):
        cluster.submit_command("true")
    job = cluster.submit_command("true", submit={"working_directory": "/"})
    assert ganger.succeeded(cluster.client.wait(job))
