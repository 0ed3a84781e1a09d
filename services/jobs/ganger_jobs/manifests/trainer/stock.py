"""The runtimes that come with Kubeflow Trainer, less what only its sshd and its images need."""

from typing import Any

from ganger_jobs.documents.assembled import Assembled, Place
from ganger_jobs.documents.training_runtimes import CLUSTER_WIDE, RuntimeKey, TrainingRuntime

STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
INITIALIZERS = {"dataset": "dataset-initializer", "model": "model-initializer"}
"""By their fields in a TrainJob: the name of the step, and of its container."""
_IMAGES = "ghcr.io/kubeflow/trainer"
_TORCH_IMAGE = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"

Json = dict[str, Any]


def _job(name: str, step: str, container: Json, **pod: Any) -> Json:
    named = {"name": step if step in INITIALIZERS.values() else "node"} | container
    template = {"template": {"spec": {"containers": [named], **pod}}}
    labels = {STEP_LABEL: step} if step else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": template}}


def _runtime(policy: Json, *jobs: Json) -> Json:
    return {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(jobs)}}}


def _nodes(policy: str, image: str) -> Json:
    return _runtime({policy: {}}, _job("node", "trainer", {"image": image}))


def _mpi(image: str) -> Json:
    launcher, node = (
        _job("launcher", "trainer", {"image": image}),
        _job("node", "", {"image": image}),
    )
    return _runtime({"mpi": {"runLauncherAsNode": True}}, launcher, node)


def _torchtune(name: str, model: str, config: str, **tokenizer: str) -> Json:
    """The three steps share a claim that has the runtime's name."""
    volumes = [{"name": "initializer", "persistentVolumeClaim": {"claimName": name}}]
    shared: Json = {"volumeMounts": [{"name": "initializer", "mountPath": "/workspace"}]}
    steps = []
    for step, source in zip(INITIALIZERS.values(), ("tatsu-lab/alpaca", model), strict=True):
        env = [{"name": "STORAGE_URI", "value": f"hf://{source}"}]
        container: Json = {"image": f"{_IMAGES}/{step}", "env": env} | shared
        steps.append(_job(step, step, container, volumes=volumes))
    command = [
        *("tune", "run", "full_finetune_distributed", "--config", f"{config}_full"),
        *("dataset=torchtune.datasets.instruct_dataset", "dataset.source=parquet"),
        *("dataset.data_dir=/workspace/dataset/data", "output_dir=/workspace/output"),
        *(f"tokenizer.{key}=/workspace/model/{file}" for key, file in tokenizer.items()),
        "checkpointer.checkpoint_dir=/workspace/model",
    ]
    resources = {"limits": {"nvidia.com/gpu": 2}}
    container = {"image": f"{_IMAGES}/torchtune-trainer", "command": command} | shared
    node = _job("node", "trainer", container | {"resources": resources}, volumes=volumes)
    node["dependsOn"] = [{"name": step, "status": "Complete"} for step in INITIALIZERS.values()]
    return _runtime({"torch": {}}, *steps, node)


_LLAMA_TOKENIZER = {"path": "original/tokenizer.model"}
_TUNED = {
    "torchtune-llama3.2-1b": ("meta-llama/Llama-3.2-1B-Instruct", "llama3_2/1B", _LLAMA_TOKENIZER),
    "torchtune-llama3.2-3b": ("meta-llama/Llama-3.2-3B-Instruct", "llama3_2/3B", _LLAMA_TOKENIZER),
    "torchtune-qwen2.5-1.5b": (
        "Qwen/Qwen2.5-1.5B-Instruct",
        "qwen2_5/1.5B",
        {"path": "vocab.json", "merges_file": "merges.txt"},
    ),
}
_SPECS = {
    "torch-distributed": _nodes("torch", _TORCH_IMAGE),
    "jax-distributed": _nodes("jax", "nvcr.io/nvidia/jax:25.10-py3"),
    "xgboost-distributed": _nodes("xgboost", f"{_IMAGES}/xgboost-runtime"),
    "deepspeed-distributed": _mpi(f"{_IMAGES}/deepspeed-runtime"),
    "mlx-distributed": _mpi(f"{_IMAGES}/mlx-runtime"),
    "mpi-distributed": _mpi("mpioperator/mpi-pi:openmpi"),
    **{name: _torchtune(name, *model, **files) for name, (*model, files) in _TUNED.items()},
}
STOCK: dict[RuntimeKey, TrainingRuntime] = {
    RuntimeKey(CLUSTER_WIDE, "", name): Assembled(
        Place(f"the stock runtime {name}", ""), {"spec": spec}
    )
    for name, spec in _SPECS.items()
}
