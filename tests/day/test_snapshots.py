"""Jobs that run in a copy of a folder that was sent with them."""

import hashlib
import os
import re
from pathlib import Path

import grpc
import pytest

import ganger
from ganger.jobs.manifests import manifest_file
from ganger.snapshots import folders
from ganger.transport import bearer
from ganger.v1 import jobs_pb2, jobs_pb2_grpc, snapshot_pb2, snapshot_pb2_grpc
from ganger_common.identity import Role
from ganger_common.storage.snapshots import store_name
from tests.cluster import LocalCluster, environment, run_ganger, unique, until

LIMITS = {"jobs": {"snapshot_mib": 8, "user_snapshots_mib": 12}}
Entry = snapshot_pb2.SnapshotEntry


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = LocalCluster(tmp_path_factory.mktemp("snapshots"), settings=LIMITS).start()
    yield started
    started.stop()


def fill(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def stored(cluster, user):
    return set(cluster.directory.glob(f"snapshots/{store_name(user)}/*/*"))


def held(*command, name=None, **options):
    manifest = ganger.command_job(list(command), name=name or unique(), **options)
    manifest["spec"]["runPolicy"]["suspend"] = True
    return manifest


def output(cluster, job):
    ended = cluster.client.wait(job, timeout=60)
    assert ganger.succeeded(ended), f"{ended} {cluster.log(job)}"
    return cluster.log(job)


def file_entry(path, content):
    return Entry(path=path, digest=hashlib.sha256(content).digest(), size=len(content))


class Raw:
    """Makes the calls as a user's own gRPC client would."""

    def __init__(self, cluster, user, **token):
        config = ganger.ClientConfig.load(cluster.config_for(user, **token))
        self.metadata = bearer(config)
        self.head, self.nodes = map(grpc.insecure_channel, (config.jobs, config.nodes))

    def submit(self, *entries):
        request = jobs_pb2.SubmitJobsRequest(files=[manifest_file(held("true"))])
        request.workdirs.add(source="/code").snapshot.entries.extend(entries)
        return jobs_pb2_grpc.JobsServiceStub(self.head).SubmitJobs(request, metadata=self.metadata)

    def upload(self, wanted, data):
        request = snapshot_pb2.UploadContentRequest(wanted=wanted, data=data)
        stub = snapshot_pb2_grpc.SnapshotsServiceStub(self.head)
        return list(stub.UploadContent(iter([request]), metadata=self.metadata))

    def fetch(self, task_id):
        request = snapshot_pb2.FetchContentRequest(task_id=task_id)
        stub = snapshot_pb2_grpc.TaskContentServiceStub(self.nodes)
        return list(stub.FetchContent(request, metadata=self.metadata))


def test_a_job_runs_the_folder_as_it_was_even_once_that_has_gone(cluster, tmp_path, monkeypatch):
    script = "#!/bin/sh\npython $1; cat link; find . | LC_ALL=C sort; echo x > made\n"
    code = fill(
        tmp_path / "my code",
        {"run.sh": script, "train.py": "import lib.a", "lib/a.py": "print('first')"}
        | {".gitignore": "*.log\n", "a.log": "", ".git/HEAD": "", "lib/é": "linked\n", "none": ""},
    )
    (code / "run.sh").chmod(0o755)
    (code / "out").mkdir()
    (code / "link").symlink_to(code / "lib/é")
    (code / "away").symlink_to(tmp_path)
    monkeypatch.setenv("PATH", "/opt/laptop/bin")
    manifest = held(str(code / "run.sh"), "train.py", replicas=2)
    answer = cluster.client.submit(manifest, workdir=code, env={"PYTHONDONTWRITEBYTECODE": 1})
    assert answer.warnings == [f"{code}: left out 'away', a link that leads out of the folder"]
    fill(code, {"lib/a.py": "print('second')"}).rename(tmp_path / "moved")
    output(cluster, job := cluster.client.resume(answer.jobs[0]))
    files = ". ./.gitignore ./lib ./lib/a.py ./lib/é ./link ./none ./out ./run.sh ./train.py"
    for replica in ("worker-0", "worker-1"):
        assert cluster.log(job, replica=replica).split() == ["first", "linked", *files.split()]
    assert len([*cluster.directory.glob(f"**/workdirs/job-{job.uid}-?/made")]) == 2


def test_a_second_submission_sends_only_what_changed(cluster, tmp_path, monkeypatch):
    sent, contents = [], folders.contents

    def counted(*arguments):
        for piece in contents(*arguments):
            sent.append(len(piece))
            yield piece

    monkeypatch.setattr(folders, "contents", counted)
    weights = os.urandom(2**20)
    for edit, size in ({"a": weights, "twin": weights}, 2**20), ({}, 0), ({"b": unique()}, 10):
        sent.clear()
        job = cluster.submit_command("cat", "a", "-u", submit={"workdir": fill(tmp_path, edit)})
        assert sum(sent) == size
        cluster.client.wait(job)
    assert b"".join(piece.data for piece in cluster.client.logs(job)) == weights


def test_an_upload_goes_on_after_the_service_is_killed(cluster, tmp_path, monkeypatch):
    contents, kills = folders.contents, ["jobs"]

    def interrupted(*arguments):
        for number, piece in enumerate(contents(*arguments)):
            if number == 4 and kills:
                cluster.restart(kills.pop())
            yield piece

    monkeypatch.setattr(folders, "contents", interrupted)
    files = {name: os.urandom(2**19) for name in "abcd"}
    with ganger.Client(cluster.config_for("patient")) as client:
        client.submit(held("true"), workdir=fill(tmp_path, files))
        assert not kills and len(client.list_jobs(user="patient")) == 1
    kept = [path.read_bytes() for path in stored(cluster, "patient") if path.parent.name == "files"]
    assert sorted(kept) == sorted(files.values())


def test_a_file_that_changes_while_it_is_sent_is_read_again(cluster, tmp_path, monkeypatch):
    contents = folders.contents
    monkeypatch.setattr(folders, "contents", lambda f, e: contents(fill(f, {"a": "after"}), e))
    job = cluster.submit_command("cat", "a", submit={"workdir": fill(tmp_path, {"a": "before"})})
    assert output(cluster, job) == "after"


def test_a_refusal_stores_nothing(cluster, tmp_path):
    config = cluster.config_for("refused")
    code = fill(tmp_path, {"small": "x", "data/big.bin": ""})
    os.truncate(code / "data/big.bin", 2**40)
    said = cluster.ganger("submit", "--workdir", code, "--", "true", config=config, expect=2).stderr
    assert "limit of 8 MiB" in said and "'data/big.bin' (1 TiB), 'small' (1 B)" in said
    fill(code, {".gitignore": "data/"})
    with ganger.Client(config) as client:
        for options, message in (
            ({"queue": "absent"}, "absent"),
            ({"working_directory": "/"}, "not both"),
            ({"workdir": code / "absent"}, "No such file"),
            ({"workdir": code / "small"}, "Not a directory"),
        ):
            with pytest.raises(ganger.GangerError, match=message):
                client.submit(held("true"), **{"workdir": code} | options)
        assert client.submit(held("true"), workdir=code, dry_run=True).jobs
        assert not stored(cluster, "refused") and not client.list_jobs(user="refused")


@pytest.mark.parametrize(
    "entries",
    [
        *([Entry(path=path)] for path in (b"../x", b"/x", b"a/../../x", b"a//b", b"", b"a\0")),
        *([Entry(path=b"a/l", target=to)] for to in (b"/etc", b"../..", b"self/../..")),
        [Entry(path=b"l", target=b"."), Entry(path=b"l-"), Entry(path=b"l/x")],
        [Entry(path=b"x"), file_entry(b"x", b"")],
        [Entry(path=b"x", digest=b"short")],
        [Entry(path=b"x", digest=bytes(32), size=2**63)],
        [Entry(path=b"x", digest=bytes(32), size=1), Entry(path=b"y", digest=bytes(32), size=2)],
    ],
)
def test_an_unsound_listing_is_refused(cluster, entries):
    with pytest.raises(grpc.RpcError, match="/code"):
        Raw(cluster, "unsound").submit(*entries)
    assert not stored(cluster, "unsound")


def test_content_is_checked_and_is_one_users_alone(cluster):
    ann, bob, entry = Raw(cluster, "ann"), Raw(cluster, "bob"), file_entry(b"a", b"secret")
    [wanted] = ann.submit(entry).wanted_content
    for data, cause in (b"public", "does not match"), (b"sec", "cut short"):
        with pytest.raises(grpc.RpcError, match=cause):
            ann.upload(wanted, data)
        assert ann.submit(entry).wanted_content == [wanted]
    with pytest.raises(grpc.RpcError, match="no submission of yours"):
        bob.upload(wanted, b"secret")
    assert ann.upload(wanted, b"secret") and ann.upload(wanted, b"secret")
    assert ann.submit(entry).jobs
    assert not bob.submit(entry).jobs


def test_only_the_agent_of_a_task_gets_its_files(cluster, tmp_path):
    job = cluster.submit_command("sleep", "60", submit={"workdir": fill(tmp_path, {"a": "a"})})
    job = cluster.until_job(job, lambda job: job.state == ganger.v1.job_pb2.JOB_STATE_RUNNING)
    status = job.replicas[0].attempts[0].status
    assert Raw(cluster, status.node, role=Role.AGENT, scope=status.node).fetch(status.task_id)
    for other in Raw(cluster, "bob"), Raw(cluster, "far", role=Role.AGENT, scope="far"):
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            other.fetch(status.task_id)
    cluster.client.delete(job, force=True)


def test_content_counts_against_a_limit_and_goes_with_the_last_job(cluster, tmp_path):
    with ganger.Client(cluster.config_for("cat")) as client:
        fill(tmp_path, {"a": os.urandom(7 * 2**20)})
        first, second = client.submit(held("true"), held("true"), workdir=tmp_path).jobs
        client.cancel(second)
        client.delete(first)
        before = stored(cluster, "cat")
        fill(tmp_path, {"a": os.urandom(7 * 2**20)})
        with pytest.raises(ganger.GangerError, match="user_snapshots_mib"):
            client.submit(held("true"), workdir=tmp_path)
        assert stored(cluster, "cat") == before
        client.delete(second)
        client.delete(client.submit(held("true"), workdir=tmp_path).jobs[0])
        assert not stored(cluster, "cat") & before
    until(lambda: not stored(cluster, "cat"), "the content to go")


def test_each_manifest_may_name_its_own_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, {"one/sub/a": "1", "two/sub/a": "2"}))
    manifests = [ganger.command_job(["cat", "a"], name=unique()) for _ in range(2)]
    for manifest, folder in zip(manifests, ("one", "./two"), strict=True):
        manifest["metadata"]["annotations"] = {"ganger/workdir": folder}
        pod = manifest["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]
        pod["containers"][0]["workingDir"] = "sub"
    with pytest.raises(ganger.GangerError, match="--chdir excludes it"):
        cluster.client.submit(manifests, working_directory="/")
    assert [output(cluster, job) for job in cluster.client.submit(manifests).jobs] == ["1", "2"]


def test_a_restart_finds_its_files_on_any_host_or_is_told_why_not(cluster, tmp_path):
    def move():
        node = cluster.client.get(job).replicas[0].attempts[-1].status.node
        cluster.client.undrain_nodes(["node-0", "node-1"])
        cluster.client.drain_nodes([node], deadline=0)
        return node

    def ends_with(attempt, text):
        cluster.until_job(
            job, lambda j: any(a.status.start_time for a in j.replicas[0].attempts[attempt:])
        )
        return until(lambda: (log := cluster.log(job, attempt=attempt)).endswith(text) and log)

    script = "echo >> ../saved; ./count; [ $GANGER_ATTEMPT != 0 ] && exec sleep 60"
    (fill(tmp_path, {"sub/count": "#!/bin/sh\nwc -l < ../saved"}) / "sub/count").chmod(0o755)
    manifest = ganger.command_job(["sh", "-c", script], name=unique(), retries=1)
    pod = manifest["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]
    pod["containers"][0]["workingDir"] = "sub"
    [job] = cluster.client.submit(manifest, workdir=tmp_path).jobs
    assert ends_with(1, "2\n") == "2\n"
    for attempt in 2, 3:
        node = move()
        assert f"was brought from {node}\n" in ends_with(attempt, f"{attempt + 1}\n")
    [copy] = {*cluster.directory.glob(f"agents/*/workdirs/job-{job.uid}-0")} - {
        cluster.directory / f"agents/{node}/workdirs/job-{job.uid}-0"
    }
    copy.rename(tmp_path / "lost")
    node = move()
    said = f"without what attempt 3 wrote in its working directory: that is still on {node}"
    assert said in ends_with(4, "\n4\n")
    cluster.client.undrain_nodes([node])
    cluster.client.wait(cluster.client.cancel(job, force=True))


def test_a_fetch_that_fails_costs_no_retry(cluster, tmp_path):
    text = unique()
    [job] = cluster.client.submit(held("cat", "a"), workdir=fill(tmp_path, {"a": text})).jobs
    [path] = cluster.directory.glob(f"snapshots/*/*/{hashlib.sha256(text.encode()).hexdigest()}")
    aside = path.rename(tmp_path / "aside")
    path.mkdir()
    cluster.client.resume(job)
    cluster.until_job(job, lambda job: b"cannot be fetched yet" in job.SerializeToString())
    attempt = cluster.client.get(job).replicas[0].attempts[0]
    cluster.restart(attempt.status.node.replace("node", "agent"))
    path.rename(tmp_path / "folder")
    aside.rename(path)
    assert output(cluster, job) == text
    assert len(cluster.client.get(job).replicas[0].attempts) == 1


def test_a_restored_cluster_runs_its_queued_jobs(cluster, tmp_path):
    code = fill(tmp_path / "code", {"a": (text := unique())})
    [job] = cluster.client.submit(held("cat", "a"), workdir=code).jobs
    run_ganger("backup", "--dir", cluster.directory, tmp_path / "backup.tar.gz")
    cluster.stop()
    run_ganger("restore", "--replace", "--dir", cluster.directory, tmp_path / "backup.tar.gz")
    assert [*cluster.directory.glob("replaced-*/snapshots")]
    assert output(cluster.start(), cluster.client.resume(job)) == text


def test_a_sweep_runs_in_copies_whose_files_can_be_fetched(cluster, tmp_path):
    submit = {"workdir": fill(tmp_path / "code", {"a": "model"}), "array": "0-2"}
    job = cluster.submit_command("sh", "-c", "echo $GANGER_ARRAY_INDEX >> a", submit=submit)
    assert ganger.succeeded(cluster.client.wait(job, timeout=60))
    cluster.ganger("cp", f"{job.name}-2:a", tmp_path / "fetched")
    assert (tmp_path / "fetched").read_text() == "model2\n"


def test_a_temporary_cluster_leaves_what_the_job_wrote(tmp_path):
    code = fill(tmp_path / "code", {"a": "model"})
    variables = environment() | {"XDG_STATE_HOME": str(tmp_path / "state")}
    done = run_ganger("run", "--workdir", ".", "--", "cp", "a", "b", cwd=code, env=variables)
    [kept] = re.findall(r"what the job wrote is in (.*)", done.stderr)
    assert {path.name: path.read_text() for path in Path(kept).iterdir()} == {"b": "model"}
    assert [path.name for path in code.iterdir()] == ["a"]
