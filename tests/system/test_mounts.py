"""Volumes and scripts of plain processes: under root, without it, and where nothing can mount."""

import json
import os
import pwd
import tempfile
from pathlib import Path

import psutil
import pytest

import ganger
from ganger.v1 import job_pb2
from tests.cluster import unique, until
from tests.system.runtimes import RuntimeCluster

PREFIXES = {
    "root": [],
    # An ordinary user with no capabilities, who can still read the Python that runs the tests.
    "rootless": ["unshare", "--user", "--map-user=65534", "--map-group=65534"],
    "unable": ["setpriv", "--bounding-set=-sys_admin"],
}
NOBODY = pwd.getpwnam("nobody")
able = pytest.mark.parametrize("cluster", ["root", "rootless"], indirect=True)
as_root = pytest.mark.parametrize("cluster", ["root"], indirect=True)
anywhere = pytest.mark.parametrize("cluster", PREFIXES, indirect=True)


@pytest.fixture(scope="module")
def clusters():
    started = {}
    with tempfile.TemporaryDirectory(prefix="mounts-") as name:
        Path(name).chmod(0o755)

        def get(kind):
            if kind not in started:
                started[kind] = RuntimeCluster(Path(name) / kind)
                started[kind].start("--resources=vcores=16", prefix=PREFIXES[kind])
            return started[kind]

        try:
            yield get
        finally:
            for each in started.values():
                each.stop()


@pytest.fixture
def cluster(clusters, request):
    yield (found := clusters(request.param))
    found.clear()


@pytest.fixture
def work():
    with tempfile.TemporaryDirectory(prefix="work-") as name:
        Path(name).chmod(0o777)
        yield Path(name)


def job(script, *mounts, init=None, pod=None, replicas=1, **container):
    """Each mount is a volume's source, a path, and perhaps more fields of the mount."""
    manifest = ganger.command_job(["sh", "-c", script], name=unique(), replicas=replicas)
    spec = manifest["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]
    names = {json.dumps(source): f"v{n}" for n, (source, *_) in enumerate(mounts)}
    spec["volumes"] = [{"name": name} | json.loads(source) for source, name in names.items()]
    listed = [
        {"name": names[json.dumps(source)], "mountPath": str(path)} | (more[0] if more else {})
        for source, path, *more in mounts
    ]
    spec["containers"][0] |= {"volumeMounts": listed} | container
    if init:
        whole = [each for each in listed if "subPath" not in each]
        first = {"name": "first", "command": ["sh", "-c", init], "volumeMounts": whole}
        spec["initContainers"] = [first]
    spec |= pod or {}
    return manifest


def host(path, **fields):
    return {"hostPath": {"path": str(path)} | fields}


def output(cluster, *manifests, directory="/", user=None, state=job_pb2.JOB_STATE_SUCCEEDED):
    with ganger.Client(cluster.config_for(user) if user else cluster.config_path) as client:
        (submitted,) = client.submit(*manifests, working_directory=directory).jobs
    done = cluster.finish(submitted, state)
    return (
        cluster.log(done) if state == job_pb2.JOB_STATE_SUCCEEDED else done.conditions[-1].message
    )


def failure(cluster, *manifests, **options):
    return output(cluster, *manifests, state=job_pb2.JOB_STATE_FAILED, **options)


@able
def test_volumes_are_where_the_manifest_says_and_no_value_is_changed(cluster, work):
    top = f"/{unique('data')}"
    (work / "sets").mkdir()
    (work / "sets/a").write_text("a\n")
    cluster.site(claims={"sets": str(work)})
    claim = {"persistentVolumeClaim": {"claimName": "sets"}}
    files = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"k": "k"}}
    script = f"""
        echo $REMOTE; cat {top}/in/a /etc{top}/k; echo
        echo b > {top}/out/b
        for path in {top}/in/new {top}/in/a /etc{top}/k {top}/new /etc/new /new; do
            (echo x > $path) 2>/dev/null && echo wrote $path
        done; true"""
    manifest = job(
        script,
        (claim, f"{top}/in", {"subPath": "sets", "readOnly": True}),
        (claim, f"{top}/out", {"subPathExpr": "runs/$(POD)"}),
        ({"configMap": {"name": "m"}}, f"/etc{top}"),
        env=[
            {"name": "REMOTE", "value": f"backup:{top}/in"},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
    )
    assert output(cluster, manifest, files) == f"backup:{top}/in\na\nk\n"
    assert (work / f"runs/{manifest['metadata']['name']}-worker-0/b").read_text() == "b\n"
    assert not Path(top).exists() and not Path(f"/etc{top}").exists()


@able
def test_an_empty_dir_is_the_replicas_own_and_shared_with_its_init_container(cluster, work):
    name, memory = unique(), {"emptyDir": {"medium": "Memory", "sizeLimit": "3Mi"}}
    with tempfile.NamedTemporaryFile() as hosts_own:
        script = f"""
            test ! -e {hosts_own.name} && cat /tmp/{name} /dev/shm/{name} /etc/{name}.conf
            df -k --output=size /dev/shm | tail -1 | xargs; touch $GANGER_REPLICA"""
        manifest = job(
            script,
            ({"emptyDir": {}}, "/tmp"),
            (memory, "/dev/shm"),
            ({"emptyDir": {}}, f"/etc/{name}.conf", {"subPath": name}),
            init=f"echo disk >> /tmp/{name}; echo memory >> /dev/shm/{name}",
            replicas=2,
        )
        assert output(cluster, manifest, directory=work) == "disk\nmemory\ndisk\n3072\n" * 2
    assert len(list(work.iterdir())) == 2, "the submitter's directory is not hidden"
    assert not Path(f"/tmp/{name}").exists() and not Path(f"/dev/shm/{name}").exists()


@able
def test_a_mount_beneath_tmp_or_the_working_directory_leaves_them_writable(cluster, work):
    name, scratch = unique(), {"emptyDir": {}}
    script = f"touch /tmp/{name}/a cache/b result /tmp/{name}.new && ls /tmp/{name}"
    manifest = job(script, (scratch, f"/tmp/{name}"), (scratch, work / "cache"))
    assert output(cluster, manifest, directory=work) == "a\nb\n"
    assert sorted(path.name for path in work.rglob("*")) == ["cache", "result"]
    assert not list(Path("/tmp").glob(f"{name}*"))


@able
def test_exec_and_the_hook_see_the_mounts_and_the_keeper_is_the_parent(cluster, work):
    script = "echo $$ > /scratch/pid; trap 'echo saved; exit' TERM; echo up; sleep 60 & wait"
    hook = {"preStop": {"exec": {"command": ["cp", "/scratch/pid", "/kept"]}}}
    memory = {"emptyDir": {"medium": "Memory"}}
    running = cluster.submit(
        job(script, (memory, "/scratch"), (host(work), "/kept"), lifecycle=hook)
    )
    cluster.until_logged(running, "up")
    pid = int(cluster.ganger("exec", running.name, "--", "cat", "/scratch/pid").stdout)
    assert "keeper" in " ".join(psutil.Process(pid).parent().cmdline())
    cluster.restart("agent-0")
    cluster.client.suspend(running)
    cluster.until_logged(running, "saved")
    assert int((work / "pid").read_text()) == pid


@able
def test_a_read_only_root_spares_the_volumes(cluster, work):
    (work / "out").mkdir()
    script = f"touch /out/a; echo > /dev/null; touch {work}/b 2>&1 | grep -o Read-only"
    manifest = job(
        script, (host(work / "out"), "/out"), securityContext={"readOnlyRootFilesystem": True}
    )
    assert output(cluster, manifest) == "Read-only\n"
    assert (work / "out/a").exists()


@able
def test_a_source_is_made_only_where_the_manifest_allows(cluster, work):
    made = job("true", (host(work / "a/b", type="DirectoryOrCreate"), work / "a/b"))
    assert output(cluster, made) == "" and (work / "a/b").is_dir()
    cluster.site(claims={"away": str(work / "unmounted")})
    claim = {"persistentVolumeClaim": {"claimName": "away"}}
    for mount in (
        (host(work / "unmounted", type="Directory"), "/x"),
        (claim, "/x", {"subPath": "s"}),
    ):
        assert f"cannot mount {work}/unmounted" in failure(cluster, job("true", mount))
    assert not (work / "unmounted").exists()


@as_root
def test_a_user_mounts_only_what_they_can_reach_and_gains_no_rights(cluster, work):
    (work / "closed/open").mkdir(parents=True)
    (work / "closed").chmod(0o700)
    (work / "link").symlink_to("closed/open")
    for mount in ((host(work / "closed/open"), "/x"), (host(work), "/x", {"subPath": "link"})):
        assert "Permission denied" in failure(cluster, job("true", mount), user="nobody")
    script = f"ls {work}/closed; touch /x/mine; grep NoNewPrivs /proc/self/status"
    manifest = job(script, (host(work), "/x"), ({"emptyDir": {}}, work / "closed/cache"))
    assert output(cluster, manifest, user="nobody") == "cache\nNoNewPrivs:\t1\n"
    assert (work / "mine").stat().st_uid == NOBODY.pw_uid


@as_root
def test_only_root_can_run_as_someone_else(cluster):
    pod = {"securityContext": {"runAsUser": 4321, "runAsGroup": 4322, "runAsNonRoot": True}}
    manifest = job("touch /w/a; id -u; id -G", ({"emptyDir": {}}, "/w"), pod=pod)
    assert output(cluster, manifest) == "4321\n4322\n"
    assert output(cluster, job("id -u", pod=pod), user="nobody") == f"{NOBODY.pw_uid}\n"
    assert "runAsNonRoot" in failure(cluster, job("true", securityContext={"runAsNonRoot": True}))


@pytest.mark.parametrize("cluster", ["unable"], indirect=True)
def test_a_host_that_cannot_mount_gets_whole_paths_or_nothing(cluster, work):
    env = [{"name": "OUT", "value": "/data/b"}]
    manifest = job("touch $OUT", (host(work), "/data", {"subPath": "a"}), env=env)
    assert output(cluster, manifest) == "" and (work / "a/b").exists()
    with pytest.raises(ganger.GangerError, match="word 3 of the command has /data among other"):
        cluster.submit(job("touch /data/b", (host(work), "/data")))


TRAIN = """\
import os, pathlib, sys
import helper
here = pathlib.Path(__file__).resolve().parent
print("submitted", helper.NAME, here.name, pathlib.Path(sys.argv[1]).read_text(), flush=True)
"""
RUN = '#!/bin/sh\necho submitted $(cat "$(dirname "$0")/data") "$1"\n'


@anywhere
@pytest.mark.parametrize("fate", ["edited", "deleted"])
def test_a_script_is_the_one_that_was_submitted(cluster, work, fate):
    (code := work / "my code").mkdir()
    scripts = {code / "train.py": TRAIN, code / "run.sh": RUN}
    for path, text in {
        **scripts,
        code / "helper.py": "NAME = 'helper'",
        code / "data": "old",
    }.items():
        path.write_text(text)
        path.chmod(0o755)
    commands = {
        "submitted helper my code new\n": ["python", "-B", "my code/train.py", "my code/data"],
        "submitted new run.sh\n": ["sh", "-c", "cd 'my code' && X=1 ./run.sh run.sh"],
    }
    jobs = {}
    for expected, command in commands.items():
        manifest = ganger.command_job(command, name=unique(), replicas=2)
        manifest["spec"]["runPolicy"]["suspend"] = True
        jobs[expected] = cluster.submit(manifest, working_directory=work)
    (code / "data").write_text("new")
    for path in scripts:
        path.write_text("exit(3)")
        os.utime(path, (0, 0)) if fate == "edited" else path.unlink()
    before = {path: path.read_bytes() for path in code.iterdir()}
    for expected, each in jobs.items():
        cluster.client.resume(each)
        assert cluster.log(cluster.finish(each)) == expected * 2
    assert {path: path.read_bytes() for path in code.iterdir()} == before


@anywhere
def test_a_restart_runs_the_same_script(cluster, work):
    script = "echo submitted; [ -e go ] && exit; until [ -e go ]; do sleep 0.02; done; exit 1\n"
    (work / "job.sh").write_text(script)
    manifest = ganger.command_job(["bash", "job.sh"], name=unique(), retries=1)
    running = cluster.submit(manifest, working_directory=work)
    cluster.until_logged(running, "submitted")
    (work / "new").write_text("echo edited")
    (work / "new").replace(work / "job.sh")
    cluster.restart("jobs")
    (work / "go").touch()
    assert cluster.attempt_log(cluster.finish(running), 1) == "submitted\n"


@anywhere
def test_a_script_that_is_opened_late_escapes_a_loop_that_rewrites_it(cluster, work):
    (work / "job.sh").write_text("echo submitted")
    late = "echo up; until [ -e go ]; do sleep 0.02; done; bash job.sh"
    manifest = ganger.command_job(["sh", "-c", late], name=unique())
    running = cluster.submit(manifest, working_directory=work)
    cluster.until_logged(running, "up")
    (work / "new").write_text("echo edited")
    (work / "new").replace(work / "job.sh")
    (work / "go").touch()
    assert cluster.log(cluster.finish(running)) == "up\nsubmitted\n"


@as_root
def test_a_running_script_is_spared_an_edit_and_keeps_its_rights(cluster, work):
    waits = "echo up; until [ -e go ]; do sleep 0.02; done\n"
    (script := work / "job.sh").write_text(f"{waits}grep NoNewPrivs /proc/self/status\n")
    os.chown(script, NOBODY.pw_uid, -1)
    os.utime(script, (0, 0))
    with ganger.Client(cluster.config_for("nobody")) as client:
        manifest = ganger.command_job(["bash", "job.sh"], name=unique())
        (running,) = client.submit(manifest, working_directory=work).jobs
    cluster.until_logged(running, "up")
    script.write_text(f"{waits}echo edited\n")
    (work / "go").touch()
    assert cluster.log(cluster.finish(running)) == "up\nNoNewPrivs:\t0\n"


@as_root
def test_a_script_too_large_to_keep_runs_only_unchanged(cluster, work):
    (script := work / "large.sh").write_text("echo ran; exit\n" + "#" * 2**20)
    assert output(cluster, job("sh large.sh"), directory=work) == "ran\n"
    manifest = job("sh large.sh")
    manifest["spec"]["runPolicy"]["suspend"] = True
    held = cluster.submit(manifest, working_directory=work)
    script.write_text("echo edited")
    cluster.client.resume(held)
    message = cluster.finish(held, job_pb2.JOB_STATE_FAILED).conditions[-1].message
    assert f"{script} has changed since the job was submitted" in message


@anywhere
def test_mpi_ranks_run_the_script_that_was_submitted(cluster, work):
    (script := work / "rank.sh").write_text("echo submitted\n")

    def group(count, **container):
        main = {"name": "main", "image": "none"} | container
        return {"replicas": count, "template": {"spec": {"containers": [main]}}}

    command = ["mpirun", "--hostfile", "/etc/mpi/hostfile", "-np", "2", "sh", "rank.sh"]
    groups = {"Launcher": group(1, command=command), "Worker": group(2)}
    manifest = {"apiVersion": "kubeflow.org/v1", "kind": "MPIJob", "metadata": {"name": unique()}}
    manifest["spec"] = {"runPolicy": {"suspend": True}, "mpiReplicaSpecs": groups}
    held = cluster.submit(manifest, working_directory=work)
    script.write_text("echo edited\n")
    cluster.client.resume(held)
    assert cluster.log(cluster.finish(held)).count("submitted\n") == 2
    until(lambda: list(work.iterdir()) == [script], "the copies to go")
