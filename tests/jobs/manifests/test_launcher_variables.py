"""The variables by which launchers find their ranks, and whose value wins."""

import pytest

from tests.jobs.manifests.builders import env, main_of, manifest, read, rendered, warnings

WITH_MASTER = {"Master": 1, "Worker": 2}


def gpus(count):
    return {"limits": {"nvidia.com/gpu": count}}


@pytest.mark.parametrize(
    ("kind", "count", "local_rank"),
    [
        *(("CommandJob", count, "0") for count in (0, 0.5, 1)),
        ("CommandJob", 2, None),
        ("PyTorchJob", 0, None),
        ("PyTorchJob", 1, "0"),
        ("PyTorchJob", 2, None),
    ],
)
def test_only_a_replica_that_is_one_rank_has_a_local_rank(kind, count, local_rank):
    variables = main_of(manifest(kind, resources=gpus(count))).env
    assert (variables.get("LOCAL_RANK"), variables["NODE_RANK"]) == (local_rank, "1")


@pytest.mark.parametrize(
    ("kind", "counts", "name"),
    [
        *(("CommandJob", None, name) for name in ("LOCAL_RANK", "NODE_RANK", "RANK", "WORLD_SIZE")),
        ("CommandJob", None, "PYTHONUNBUFFERED"),
        ("CommandJob", None, "GANGER_ADAPT_LAUNCHERS"),
        ("PyTorchJob", WITH_MASTER, "MASTER_PORT"),
        ("PyTorchJob", None, "PET_NPROC_PER_NODE"),
        ("JAXJob", None, "NUM_PROCESSES"),
        ("TFJob", None, "TF_CONFIG"),
    ],
)
def test_the_submitters_variable_wins(kind, counts, name):
    document = manifest(kind, counts, command=["echo", f"$({name})"])
    main = main_of(document, env={name: "5"})
    assert (main.env[name], main.command[1]) == ("5", "5")


def test_a_manifest_sets_its_local_rank_but_as_in_kubeflow_not_its_port():
    variables = main_of(manifest("CommandJob", env=env(LOCAL_RANK="5", MASTER_PORT="29500"))).env
    assert (variables["LOCAL_RANK"], variables["MASTER_PORT"]) == ("5", "20000")


@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "GANGER_JOB_UID"])
def test_a_variable_that_the_submitter_cannot_set_is_named(name):
    assert f"--env {name} has no effect" in warnings(manifest("CommandJob"), env={name: "5"})


@pytest.mark.parametrize("kind", ["CommandJob", "JAXJob"])
def test_jax_is_told_the_granted_port(kind):
    expected = {"JAX_COORDINATOR_ADDRESS": "[::1]:20000", "JAX_NUM_PROCESSES": "2"}
    variables = dict(main_of(manifest(kind), address="::1").env)
    assert (expected | {"JAX_PROCESS_ID": "1"}).items() <= variables.items()


def test_each_job_has_a_rendezvous_id_of_its_own_unless_it_names_one():
    assert main_of(manifest("CommandJob")).env["PET_RDZV_ID"] == "uid"
    for policy, expected in (({}, "uid"), ({"rdzvId": "mine"}, "mine")):
        document = manifest("PyTorchJob", spec={"elasticPolicy": policy})
        assert main_of(document).env["PET_RDZV_ID"] == expected


def test_an_elastic_job_counts_its_master_among_its_nodes():
    document = manifest("PyTorchJob", WITH_MASTER, spec={"elasticPolicy": {"rdzvBackend": "c10d"}})
    assert {variables["PET_NNODES"] for variables in rendered(document).values()} == {"3:3"}
    assert read(document).spec.minimum == 3
    assert "can take part" not in warnings(document)
