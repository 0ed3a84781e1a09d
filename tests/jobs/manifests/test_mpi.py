"""What is made of MPI's manifests and commands, and of replicas' names, before anything runs."""

import json
import subprocess

import pytest

import ganger
from ganger.v1 import task_pb2
from ganger_jobs.frameworks.hostnames import MOST_LISTED
from ganger_jobs.frameworks.mpi.ssh import sudo_file
from ganger_jobs.manifests.rendering import render_job
from tests.jobs.manifests.builders import env, main_of, manifest, read, refusal, rules, tasks
from tests.jobs.manifests.test_render import render

MPI = {"Launcher": 1, "Worker": 2}
SLEEP = ["/bin/sleep", "2147483647"]


def v2beta1(**fields):
    return manifest("MPIJob", MPI, **fields) | {"apiVersion": "kubeflow.org/v2beta1"}


def rewrites(document, replica):
    job = read(document, to_run=False)
    found = {each["name"]: each for each in render_job(job.spec, job.document)["replicas"]}
    return {each["of"]: (each["from"], each["to"]) for each in found[replica]["rewrites"]}


def retries(document):
    spec = read(document).spec
    return [group.restart_policy for group in spec.groups], spec.run_policy.backoff_limit


def test_v2beta1_retries_its_launcher_six_times_unless_it_says_otherwise():
    assert retries(manifest("MPIJob", MPI)) == (["Never", "Never"], None)
    assert retries(v2beta1()) == (["OnFailure", "Never"], 6)
    assert read(v2beta1()).document["spec"]["runPolicy"] == {"backoffLimit": 6}
    assert retries(v2beta1(spec={"runPolicy": {"backoffLimit": 0}}))[1] == 0
    assert retries(v2beta1(spec={"backoffLimit": 2}))[1] == 2
    never = v2beta1()
    never["spec"]["mpiReplicaSpecs"]["Launcher"]["restartPolicy"] = "Never"
    assert retries(never)[0] == ["Never", "Never"]


@pytest.mark.parametrize(
    "words",
    [
        "mpirun -H j-worker-0:2,j-worker-1:2 train",
        "mpirun --host j-worker-0,j-worker-1 train",
        "mpiexec -hosts=j-worker-0.j.default.svc:4 train",
        "HOSTS=j-worker-0:$SLOTS; ssh j-worker-1.default.svc true",
    ],
)
def test_mpis_lists_of_hosts_are_left_alone(words):
    for command in (words.split(), ["sh", "-c", words]):
        document = manifest("MPIJob", MPI, command=command, env=env(HOSTS="j-worker-0:2"))
        launcher = main_of(document, replica="launcher")
        assert (launcher.command, launcher.env["HOSTS"]) == (command, "j-worker-0:2")
        assert not rewrites(document, "j-launcher")


def test_an_address_in_mpis_command_is_still_rewritten():
    document = manifest("MPIJob", MPI, command=["mpirun", "-x", "MASTER_ADDR=j-worker-0", "train"])
    assert main_of(document, replica="launcher").command[2] == "MASTER_ADDR=10.0.0.1"


def test_render_shows_every_rewrite_and_no_secret(tmp_path):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    variables = env(
        ME={"fieldRef": {"fieldPath": "metadata.name"}},
        KEY={"secretKeyRef": {"name": "s", "key": "k"}},
        LOG_URL="http://j-worker-0:80/$(KEY)",
        TF_CONFIG="mine",
        RATE="1",
    )
    document = manifest(command=["train", "--host=$(ME)", "j-worker-0:2222"], env=variables)
    both = [document, secret | {"stringData": {"k": "s3cr3t"}}]
    (path := tmp_path / "job.yaml").write_text("\n---\n".join(map(json.dumps, both)))
    shown = render(path, "--json").stdout
    worker = json.loads(shown)["jobs"][0]["replicas"][1]
    assert {each["of"]: each["to"] for each in worker["rewrites"]} == {
        "LOG_URL": "http://<address of j-worker-0>:80/$(KEY)",
        "TF_CONFIG": worker["env"]["TF_CONFIG"],
        "command": "train '--host=<address of j-worker-1>' "
        "'<address of j-worker-0>:<its granted port>'",
    }
    text = render(path).stdout
    assert "        from http://j-worker-0:80/$(KEY)\n" in text
    assert "s3cr3t" not in shown + text


def test_render_shows_commands_that_are_replaced():
    server = manifest("MPIJob", MPI, command=["/usr/sbin/sshd"], args=["-De"])
    assert rewrites(server, "j-worker-0") == {"command": ("/usr/sbin/sshd -De", " ".join(SLEEP))}
    hydra = manifest("MPIJob", MPI, command=["mpirun", "-genvall", "train"])
    assert rewrites(hydra, "j-launcher") == {"command": ("mpirun -genvall train", "mpirun train")}
    command = ganger.command_job(["mpirun", "train"], name="j", replicas=2)
    assert rewrites(command, "j-worker-1") == {"command": ("mpirun train", " ".join(SLEEP))}


@pytest.mark.parametrize(
    ("command", "script", "once"),
    [
        (["mpirun", "-np", "2", "train"], "", True),
        (["env", "A=1", "/opt/mpi/bin/mpiexec.hydra", "train"], "", True),
        (["conda", "run", "-n", "e", "horovodrun", "-np", "2", "train"], "", True),
        (["bash", "-c", "cd src && exec mpirun train"], "", True),
        (["bash", "run.sh"], "module load mpi\nmpirun \\\n  train\n", True),
        (["bash", "run.sh"], "# mpirun train\ncommand -v mpirun; mpirun --version\n", False),
        (["bash", "run.sh"], "cat > a <<-'END'\nit's\n\tEND\nread a <<< b\nmpirun train\n", True),
        (["bash", "run.sh"], "cat <<END\nmpirun train\nEND\n", False),
        (["bash", "run.sh"], "if a; then python a.py; elif b; then c; fi; mpirun train", True),
        (["bash", "run.sh"], "if a; then mpirun python a.py; else mpirun b; fi", True),
        (["bash", "run.sh"], "if mpirun train; then python report.py; fi", True),
        (["echo", "mpirun", "train"], "", False),
        (["env", "python", "train.py", "mpirun", "x"], "", False),
    ],
)
def test_a_command_that_runs_mpirun_runs_in_the_first_replica(command, script, once):
    scripts = {"/w/run.sh": task_pb2.Script(path="/w/run.sh", content=script.encode())}
    job = ganger.command_job(command, name="j", replicas=2, resources={"gpu": 2, "vcores": 8})
    first, second = tasks(job, working_directory="/w", scripts=scripts).values()
    assert first.containers[0].command == command
    assert second.containers[0].command == (SLEEP if once else command)
    assert ("RANK" in second.containers[0].env) != once
    if once:
        assert first.files[0].content == b"j-worker-0 slots=2\nj-worker-1 slots=2\n"


@pytest.mark.parametrize(
    "script",
    [
        'if [ -n "$MPI" ]; then mpirun python a.py; else python a.py; fi',
        "case $1 in mpi) mpirun train;; *) exec torchrun a.py;; esac",
    ],
)
def test_a_script_that_may_or_may_not_run_mpirun_must_say_which(script):
    job = ganger.command_job(["sh", "-c", script], name="j", replicas=2)
    assert "may or may not run mpirun: give `--env GANGER_MPIRUN=1`" in refusal(job)
    assert main_of(job, env={"GANGER_MPIRUN": "1"}).command == SLEEP
    assert main_of(job, env={"GANGER_MPIRUN": "0"}).env["RANK"] == "1"
    assert "must be 0 or 1, not 'maybe'" in refusal(job, env={"GANGER_MPIRUN": "maybe"})
    alone = ganger.command_job(["sh", "-c", script], name="j")
    assert "RANK" not in main_of(alone, replica="worker-0").env


def test_a_worker_that_sets_ssh_up_needs_a_host_that_can_mount():
    document = manifest("MPIJob", MPI, command=["sh", "-c", "fetch && /usr/sbin/sshd -D"])
    assert read(document).spec.group("Worker").selector["ganger/mounts"] == ("yes",)
    assert "sets up ssh, which would change the host's own" in refusal(document, mounts=["no"])
    other = manifest("MPIJob", MPI, command=["./start"])
    built = tasks(other, mounts=["no"])
    assert [task.containers[0].private_ssh for task in built.values()] == [False, True, True]


@pytest.mark.parametrize(
    ("words", "output"),
    [("-v", ""), ("-i", "from input\n"), ("-E --user ann A=1 printenv A", "1\n")],
)
def test_the_stand_in_for_sudo_prints_only_what_its_command_does(words, output):
    command = ["sh", "-c", sudo_file().content, "sudo", *words.split()]
    assert subprocess.check_output(command, input="echo from input", text=True) == output


def test_a_waiting_worker_needs_no_files_of_ssh():
    worker = tasks(manifest("MPIJob", MPI, command=["/usr/sbin/sshd", "-D"]))["worker-0"]
    assert (list(worker.files), worker.containers[0].private_ssh) == ([], False)


@pytest.mark.parametrize(
    ("document", "listed"),
    [
        (manifest("JAXJob"), 2),
        (manifest("JAXJob", {"Worker": 1}), 0),
        (manifest("JAXJob", {"Worker": 1}, command=["sh", "-c", "serve $HOSTNAME"]), 1),
        (manifest("JAXJob", {"Worker": MOST_LISTED + 1}, args=["j-worker-9"]), 2),
        (ganger.command_job(["sleep", "1"], name="j", replicas=2), 0),
        (ganger.command_job(["sh", "-c", "ping $GANGER_JOB-worker-0"], name="j", replicas=2), 2),
    ],
)
def test_only_jobs_that_may_use_their_names_pay_for_them(document, listed):
    assert len(tasks(document)["worker-0"].host_names.addresses) == listed
    assert "." + rules(document).spec.namespace + ".svc" in rules(document).host_names.domains
