"""A TrainJob and its runtime, from the files to the tasks."""

import json

import pytest

from ganger_jobs.manifests.trainer.stock import STOCK
from ganger_jobs.model.spec import ReplicaId
from tests.jobs.manifests import test_runtimes as on_images
from tests.jobs.manifests.builders import (
    env,
    main_of,
    read,
    read_all,
    rendered,
    rules,
    tasks,
    warnings,
)
from tests.jobs.train_jobs import replicated, runtime, sdk_command, train_job

LEADER = "j-node-0-0.j"
MINE = train_job("mine")
FETCH = replicated("dataset-initializer", "dataset-initializer", command=["fetch"])
AFTER_FETCH = replicated(after={"dataset-initializer": "Complete"})
LAUNCHER, SSHD = replicated("launcher"), replicated("node", "", command=["/usr/sbin/sshd", "-De"])


def limits(**amounts):
    return {"limits": {key.replace("gpu", "nvidia.com/gpu"): n for key, n in amounts.items()}}


def overriding(spelling, pod, job="node"):
    targets = {"targetJobs": [{"name": job}]}
    jobs = [{"name": job, "template": {"spec": {"template": {"spec": pod}}}}]
    patch = {
        "manager": "m",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
    }
    entries = {
        "podSpecOverrides": targets | pod,
        "podTemplateOverrides": targets | {"spec": pod},
        "runtimePatches": patch,
    }
    return {spelling: [entries[spelling]]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "torch-distributed",
            {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "auto", "PET_NODE_RANK": "1"}
            | {"PET_MASTER_ADDR": LEADER, "PET_MASTER_PORT": "29500"},
        ),
        (
            "jax-distributed",
            {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"}
            | {"JAX_COORDINATOR_ADDRESS": f"{LEADER}:29500"},
        ),
        (
            "xgboost-distributed",
            {"DMLC_TRACKER_URI": LEADER, "DMLC_TRACKER_PORT": "29500"}
            | {"DMLC_TASK_ID": "1", "DMLC_NUM_WORKER": "8"},
        ),
    ],
)
def test_a_policy_injects_what_trainer_does(name, expected):
    job = train_job(name, resourcesPerNode=limits(gpu=4))
    assert rendered(job)["node-0-1"] == expected | {"JOB_COMPLETION_INDEX": "1"}
    on_hosts = main_of(job, replica="node-0-1").env
    for key, value in expected.items():
        placed = value.replace(LEADER, "10.0.0.0").replace("29500", "20000").replace("auto", "4")
        assert on_hosts[key] == placed


@pytest.mark.parametrize(
    ("asked", "resources", "expected"),
    [
        (None, {}, "1"),
        (None, {"cpu": "2500m"}, "3"),
        ("auto", {"cpu": 8, "gpu": 2}, "2"),
        ("cpu", {"cpu": 8, "gpu": 2}, "8"),
        (5, {"gpu": 2}, "5"),
    ],
)
def test_torchs_processes_follow_the_resources(asked, resources, expected):
    job = train_job(numProcPerNode=asked, resourcesPerNode=limits(**resources))
    assert main_of(job, replica="node-0-0").env["PET_NPROC_PER_NODE"] == expected


@pytest.mark.parametrize("name", [key.name for key in STOCK])
def test_every_stock_runtime_runs_its_image_with_no_set_up(name):
    built = on_images.tasks(train_job(name, numNodes=None, command=None))
    assert all(on_images.pod_of(task)["spec"]["containers"][0]["image"] for task in built.values())


@pytest.mark.parametrize(
    ("as_node", "nodes", "hosts"),
    [
        (True, 1, ["launcher-0-0"]),
        (True, 3, ["launcher-0-0", "node-0-0", "node-0-1"]),
        (False, 2, ["node-0-0", "node-0-1"]),
    ],
)
def test_mpis_hostfile_has_as_many_nodes_as_asked(as_node, nodes, hosts):
    job = train_job("mine", numNodes=nodes, image="own", resourcesPerNode=limits(gpu=2))
    documents = job, runtime(SSHD, LAUNCHER, policy={"mpi": {"runLauncherAsNode": as_node}})
    built, spec = tasks(*documents), read(*documents).spec
    [hostfile] = (file for file in built["launcher-0-0"].files if file.name == "hostfile")
    listed = [line.split() for line in hostfile.content.decode().splitlines()]
    assert [(host.partition(".")[0], slots) for host, slots in listed] == [
        (f"j-{host}", "slots=2") for host in hosts
    ]
    assert spec.total_resources == {"gpu": 2 * nodes}
    assert {task.containers[0].image for task in built.values()} == {"own"}
    assert not any("sshd" in word for task in built.values() for word in task.containers[0].command)
    assert rules(*documents).has_succeeded({ReplicaId("launcher", 0)})


def test_the_trainer_overrides_the_runtimes_container():
    node = replicated(
        command=["old"],
        args=["--kept"],
        env=env(A="1", B="2"),
        resources=limits(gpu=8) | {"requests": {"cpu": 16}},
    )
    job = train_job(
        "mine", numNodes=None, image="new", env=env(B="3", C="$(A)"), resourcesPerNode=limits(cpu=2)
    )
    documents = job, runtime(node, policy={"numNodes": 3})
    main = main_of(*documents, replica="node-0-2")
    assert (main.image, main.command) == ("new", ["train", "--kept"])
    assert [main.env[key] for key in ("A", "B", "C", "JOB_COMPLETION_INDEX")] == [
        "1",
        "3",
        "1",
        "2",
    ]
    assert "PET_NNODES" not in main.env
    assert read(*documents).spec.total_resources == {"vcores": 6, "gpu": 24}


@pytest.mark.parametrize("spelling", ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"])
def test_overrides_are_merged_in_every_spelling(spelling):
    def volume(name, path):
        return {"name": name, "hostPath": {"path": path}}

    pod = {
        "nodeSelector": {"a": "1"},
        "volumes": [{"name": "v", "emptyDir": {}}, volume("w", "/w")],
    }
    node = replicated(pod=pod, volumeMounts=[{"name": "v", "mountPath": "/in"}])
    mounts = [{"name": "node", "volumeMounts": [{"name": "w", "mountPath": "/out"}]}]
    patch = {"nodeSelector": {"b": "2"}, "volumes": [volume("v", "/v")], "containers": mounts}
    other = train_job("mine", name="other")
    patched, plain = read_all(
        train_job("mine", spec=overriding(spelling, patch)), other, runtime(node)
    )
    [group] = patched.spec.groups
    assert {key: group.selector[key] for key in "ab"} == {"a": ("1",), "b": ("2",)}
    found = {mount.path: mount.host_path for mount in group.pod.containers[0].mounts}
    assert found == {"/in": "/v", "/out": "/w"}
    assert "b" not in plain.spec.groups[0].selector


def test_initializers_run_first_and_are_no_ranks():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}}
    dataset = {"storageUri": "hf://a/b", "env": env(X="1"), "secretRef": {"name": "hub"}}
    job = train_job("mine", spec={"initializer": {"dataset": dataset}})
    documents = job, runtime(FETCH, AFTER_FETCH), secret | {"stringData": {"TOKEN": "t"}}
    built, framework = tasks(*documents), rules(*documents)
    fetch = built["dataset-initializer-0-0"].containers[0].env
    assert [fetch.get(key) for key in ("STORAGE_URI", "X", "TOKEN", "PET_NNODES")] == [
        "hf://a/b",
        "1",
        "t",
        None,
    ]
    assert built["node-0-1"].containers[0].env["PET_NNODES"] == "2"
    step, nodes = ReplicaId("dataset-initializer", 0), {ReplicaId("node", n) for n in (0, 1)}
    assert (framework.follows(ReplicaId("node", 0)), framework.collective) == ({step}, nodes)
    assert not framework.has_succeeded({step})
    assert framework.has_succeeded({step} | nodes)


@pytest.mark.parametrize(
    ("limit", "failure", "expected"),
    [
        (None, {}, 6),
        (0, {}, 0),
        (0, {"maxRestarts": 3}, 3),
        (1, {"maxRestarts": 2}, 5),
        (0, {"maxRestarts": 3, "rules": [{"action": "FailJobSet"}]}, 0),
        (
            0,
            {"maxRestarts": 3, "rules": [{"action": "FailJobSet", "onJobFailureReasons": ["X"]}]},
            3,
        ),
        (0, {"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]}, None),
    ],
)
def test_retries_are_those_of_the_job_and_the_job_set(limit, failure, expected):
    spec = read(MINE, runtime(replicated(job={"backoffLimit": limit}), failurePolicy=failure)).spec
    assert spec.run_policy.backoff_limit == expected
    assert spec.groups[0].restart_policy == ("Never" if expected == 0 else "OnFailure")


def test_a_success_policy_names_the_jobs_that_count():
    board = replicated("board", "", command=["serve"])
    policy = {"operator": "All", "targetReplicatedJobs": ["node"]}
    framework = rules(MINE, runtime(board, replicated(), successPolicy=policy))
    assert framework.has_succeeded({ReplicaId("node", 0), ReplicaId("node", 1)})
    assert not framework.has_succeeded({ReplicaId("node", 0), ReplicaId("board", 0)})
    assert framework.serves(ReplicaId("board", 0))


def test_labels_name_the_queue_wherever_trainer_has_had_them():
    marks = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
    own, theirs = train_job(), runtime()
    own["metadata"] |= marks
    theirs["spec"]["template"]["metadata"] = marks
    patch = {"manager": "m", "trainingRuntimeSpec": {"template": {"metadata": marks}}}
    in_spec, patched = train_job(spec=marks), train_job(spec={"runtimePatches": [patch]})
    for documents in ([own], [in_spec], [patched], [MINE, theirs]):
        assert read(*documents).spec.queue == "team"


def test_the_stored_manifest_is_the_train_job_with_defaults():
    found = read(train_job(spec={"activeDeadlineSeconds": 60, "suspend": True}))
    reference = {"apiGroup": "trainer.kubeflow.org", "kind": "ClusterTrainingRuntime"}
    expected = train_job(spec={"activeDeadlineSeconds": 60, "suspend": True})
    expected["spec"]["runtimeRef"] |= reference
    expected["metadata"]["namespace"] = "default"
    assert json.loads(found.json) == expected
    policy = found.spec.run_policy
    assert (policy.active_deadline_seconds, policy.suspend) == (60, True)


def test_the_submission_comes_before_the_site_and_the_site_before_the_stock():
    def version(image):
        return runtime(replicated(image=image), name="torch-distributed")

    def image(*documents, **settings):
        return main_of(train_job(), *documents, replica="node-0-0", **settings).image

    site = {"trainingRuntimes": [version("site")]}
    assert image().startswith("pytorch/pytorch")
    assert (image(site=site), image(version("own"), site=site)) == ("site", "own")


def test_job_sets_names_and_marks_are_there_on_hosts():
    def field(path):
        return {"fieldRef": {"fieldPath": path}}

    index = field("metadata.annotations['batch.kubernetes.io/job-completion-index']")
    leader = field("metadata.labels['jobset.sigs.k8s.io/coordinator']")
    job = train_job("mine", env=env(INDEX=index, LEADER=leader), args=[f"--peer={LEADER}:29500"])
    first = [{"name": "check", "image": "img", "command": ["check"]}]
    policy = {"torch": {"envInjection": {"targets": [{"jobName": "node"}]}}}
    node = replicated(pod={"initContainers": first})
    theirs = runtime(node, policy=policy, coordinator={"replicatedJob": "node"})
    task = tasks(job, theirs)["node-0-1"]
    main = task.containers[0]
    assert (main.env["INDEX"], main.env["LEADER"]) == ("1", "10.0.0.0")
    assert main.command == ["train", "--peer=10.0.0.0:20000"]
    assert task.init_containers[0].env["PET_NODE_RANK"] == "1"


def test_in_kubernetes_one_service_gives_every_pod_its_name():
    first, second = on_images.tasks(train_job()).values()
    service, pod = json.loads(first.pod.service), on_images.pod_of(second)
    assert (service["metadata"]["name"], second.pod.service) == ("j", "")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("j-node-0-1", "j")
    assert on_images.variables(second)["PET_MASTER_ADDR"] == LEADER


def test_only_a_plain_process_writes_the_sdks_function_elsewhere():
    job = train_job(command=sdk_command("print(1)", before="python -m pip install --user x"))
    written = job["spec"]["trainer"]["command"]
    assert on_images.tasks(job, on="podman")["j-node-0-0"].containers[0].command == written
    assert '"train.py"' not in main_of(job, replica="node-0-0").command[2]
    assert "spec.trainer.command: installs its packages into" in warnings(job)


@pytest.mark.parametrize(
    ("trainer", "expected"),
    [
        ({}, "--rdzv_endpoint=10.0.0.0:20000 full_finetune_distributed --config llama3_2/1B_full"),
        (
            {"resourcesPerNode": limits(gpu=1), "args": ["model.lora_attn_modules=[q_proj]"]},
            "lora_finetune_single_device --config llama3_2/1B_lora_single_device",
        ),
    ],
)
def test_torchtune_gets_its_recipe(trainer, expected):
    name = "torchtune-llama3.2-1b"
    job = train_job(name, numNodes=1, command=["tune", "run"], **trainer)
    task = on_images.tasks(job, on="podman", site={"claims": {name: "/srv"}})["j-node-0-0"]
    assert " ".join(task.containers[0].command).startswith(f"tune run {expected} output_dir=")
