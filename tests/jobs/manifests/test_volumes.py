"""Volumes of plain processes, as they are read. `tests/system/test_mounts.py` mounts them."""

import pytest

from ganger_jobs.frameworks import framework_of
from ganger_jobs.model.stored import load_spec
from ganger_jobs.runtimes import task_builder
from tests.jobs.manifests.builders import (
    CASES,
    env,
    main_of,
    manifest,
    placements,
    read,
    refusal,
    tasks,
    warnings,
)
from tests.jobs.manifests.hosts import Host, output_of

CLAIM = {"persistentVolumeClaim": {"claimName": "sets"}}
SCRATCH = {"emptyDir": {}}
SITE = {"claims": {"sets": "/srv"}}
UNABLE = {"site": SITE, "mounts": ["no"]}


def mounting(volume, path="/data", mount=None, **fields):
    mounts = [{"name": "v", "mountPath": path} | (mount or {})]
    return manifest(pod={"volumes": [{"name": "v"} | volume]}, volumeMounts=mounts, **fields)


def mounts_of(*documents, **settings):
    main = main_of(*documents, **settings)
    return [(each.host_path, each.path, each.read_only) for each in main.mounts]


def needs_mounts(job):
    return job.spec.groups[0].selector.get("ganger/mounts") == ("yes",)


def test_a_claim_is_mounted_from_where_the_site_has_it_on_a_host_that_can():
    document = mounting(CLAIM, mount={"subPath": "v1"}, args=["/data/a"])
    assert "`claims: {sets: /data}`" in refusal(document)
    assert mounts_of(document, site=SITE) == [("/srv/v1", "/data", False)]
    assert main_of(document, site=SITE).command == ["train", "/data/a"]
    assert needs_mounts(read(document, site=SITE)) and "volume" not in warnings(document, site=SITE)
    sealed = mounting({"persistentVolumeClaim": {"claimName": "sets", "readOnly": True}})
    assert mounts_of(sealed, site=SITE) == [("/srv", "/data", True)]


def test_a_path_that_hosts_have_anyway_needs_no_mount():
    document = mounting({"hostPath": {"path": "/data/"}})
    assert not mounts_of(document) and not needs_mounts(read(document))
    shared_memory = mounting({"emptyDir": {"medium": "Memory"}}, "/dev/shm")
    assert "volume" not in warnings(shared_memory, **UNABLE)


def test_the_sites_mounts_stand_for_storage_and_never_for_what_is_the_tasks_own():
    site = {"mounts": {"/data": "/nfs"}, "configMaps": {"m": {"k": ""}}}
    remote = mounting({"nfs": {"path": "/"}}, mount={"subPath": "a"})
    assert "`mounts: {/data: /data}`" in refusal(remote)
    assert mounts_of(remote, site=site) == [("/nfs/a", "/data", False)]
    for volume in (SCRATCH, {"configMap": {"name": "m"}}):
        assert mounts_of(mounting(volume), site=site)[0][0] == "{GANGER_TASK_DIR}/volumes/0"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (mounting(SCRATCH, "/"), "mountPath: nothing can be mounted at /"),
        (mounting(SCRATCH, "/proc/1"), "nothing can be mounted at /proc/1"),
        (mounting(SCRATCH | CLAIM), "can be only one of emptyDir, persistentVolumeClaim"),
        (mounting(CLAIM, mount={"subPath": "../x"}), "subPath: must be a relative path"),
        (mounting(CLAIM, mount={"subPathExpr": "$(POD)"}), "has no variable POD"),
        (mounting(CLAIM, mount={"mountPropagation": "Bidirectional"}), "never reach the host"),
        (mounting({"hostPath": {"path": "data"}}), "path: must be an absolute path"),
    ],
)
def test_mounts_that_cannot_be_made(document, message):
    assert message in refusal(document, site=SITE)


def test_a_volumes_files_stay_inside_it():
    volume = {"configMap": {"name": "m", "items": [{"key": "k", "path": "../../x"}]}}
    site = {"configMaps": {"m": {"k": ""}}}
    assert "not the path of a file inside" in refusal(mounting(volume), site=site)


def test_without_mounts_only_whole_paths_are_rewritten_and_no_secret():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    secret["stringData"] = {"A": "/data/Qw==", "B": "k9+/data+Qw=="}
    words = ["/data", "--in=/data/a=/data", "/database", "x/data", "$(D)"]
    document = mounting(
        CLAIM, args=words, env=env(D="/data/d"), envFrom=[{"secretRef": {"name": "s"}}]
    )
    main = main_of(document, secret, **UNABLE)
    assert main.command[1:] == ["/srv", "--in=/srv/a=/data", "/database", "x/data", "/srv/d"]
    assert secret["stringData"].items() <= dict(main.env).items()
    assert not needs_mounts(read(document, secret, **UNABLE))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (mounting(CLAIM, args=["/data/a,/data/b"]), "word 2 of the command has /data among other"),
        (mounting(CLAIM, env=env(R="backup:/data/x")), "the variable R has /data among other"),
        (mounting(CLAIM, env=env(U="https://h/?dir=/data")), "the variable U has /data among"),
        (mounting(CLAIM, mount={"readOnly": True}, args=["/data"]), "cannot be made read-only"),
        (mounting(CLAIM), "would not find it; once the hosts have it at /data, add `mounts:"),
        (mounting(SCRATCH, "/cache"), "no argument or variable names that path"),
        (mounting(SCRATCH, "/tmp", args=["/tmp/a"]), "/tmp would still be the host's own"),
        (manifest(securityContext={"readOnlyRootFilesystem": True}), "readOnlyRootFilesystem: "),
    ],
)
def test_without_mounts_the_rest_is_refused(document, message):
    said = refusal(document, **UNABLE)
    assert message in said and "containers[0]" in said and "cannot make mount namespaces" in said
    assert not read(document, site=SITE, mounts=["no", "yes"]).alternatives


def test_hosts_that_cannot_mount_are_a_second_choice():
    job = read(mounting(CLAIM, args=["/data"]), site=SITE, mounts=["no", "yes"])
    assert [needs_mounts(each) for each in (job, *job.alternatives)] == [True, False]


def test_without_mounts_files_and_scratch_space_still_reach_a_real_process(tmp_path):
    odd = "ab/$(its).sh"
    items = [{"key": "run", "path": odd}]
    volumes = [
        {"name": "conf", "configMap": {"name": "m", "defaultMode": 0o755, "items": items}},
        {"name": "work", "emptyDir": {}},
    ]
    mounts = [{"name": "conf", "mountPath": "/conf"}, {"name": "work", "mountPath": "/work"}]
    fetch = {"name": "fetch", "image": "img", "volumeMounts": mounts[1:]}
    fetch["command"] = ["sh", "-c", "echo fetched > $0", "/work/x"]
    document = manifest(
        pod={"volumes": volumes, "initContainers": [fetch]},
        command=[f"/conf/{odd}"],
        workingDir="/work",
        volumeMounts=mounts,
    )
    site = {"configMaps": {"m": {"run": "#!/bin/sh\ncat x"}}}
    with Host(tasks(document, site=site, mounts=["no"])["worker-0"], tmp_path).started() as process:
        assert output_of(process) == "fetched\n"


def test_a_spec_that_the_first_release_stored_runs_with_its_rewritten_paths(tmp_path):
    spec = load_spec((CASES / "stored-with-volumes.json").read_bytes())
    task = task_builder(framework_of(spec), "uid", placements(spec)).build(spec.replicas[0], 0)
    assert not task.containers[0].mounts
    with Host(task, tmp_path).started() as process:
        assert output_of(process) == "from the map /srv/a\n"
