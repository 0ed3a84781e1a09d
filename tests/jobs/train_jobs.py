"""Small TrainJobs and runtimes, and a command in the form that Kubeflow's SDK gives a function."""

VERSION = "trainer.kubeflow.org/v1alpha1"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def train_job(runtime="torch-distributed", *, name="j", spec=None, **trainer):
    """A field of `trainer` that is None is left out."""
    trainer = {"numNodes": 2, "command": ["train"]} | trainer
    trainer = {key: value for key, value in trainer.items() if value is not None}
    body = {"runtimeRef": {"name": runtime}, "trainer": trainer} | (spec or {})
    return {"apiVersion": VERSION, "kind": "TrainJob", "metadata": {"name": name}, "spec": body}


def replicated(name="node", step="trainer", *, after=None, job=None, pod=None, **container):
    main = {"name": step if "initializer" in step else "node", "image": "img"} | container
    template = {"spec": {"containers": [main]} | (pod or {})}
    labels = {STEP: step} if step else {}
    return {
        "name": name,
        "dependsOn": [{"name": key, "status": value} for key, value in (after or {}).items()],
        "template": {"metadata": {"labels": labels}, "spec": {"template": template} | (job or {})},
    }


def runtime(*jobs, name="mine", kind="ClusterTrainingRuntime", policy=None, spec=None, **job_set):
    template = {"spec": {"replicatedJobs": list(jobs or [replicated()])} | job_set}
    body = {"mlPolicy": {"torch": {}} if policy is None else policy, "template": template}
    metadata = {"name": name}
    return {"apiVersion": VERSION, "kind": kind, "metadata": metadata, "spec": body | (spec or {})}


def sdk_command(code, program="python", file="train.py", *, before=""):
    write = f'read -r -d \'\' SCRIPT << EOM\n\n{code}\nEOM\nprintf "%s" "$SCRIPT" > "{file}"'
    return ["bash", "-c", f'{before}\n{write}\n{program} "{file}"']


def meeting(image, word):
    """For an image with busybox: node 1 says the word to node 0, at the injected address."""
    script = f"""
        port=$PET_MASTER_PORT
        if [ $PET_NODE_RANK = 0 ]; then echo "heard $(echo | nc -l -p $port)"; exit; fi
        until echo {word} | nc $PET_MASTER_ADDR $port; do sleep .1; done
    """
    return train_job(name=f"meet-{word}", image=image, command=["sh", "-c", script])
