"""Each launcher as a command and in a manifest, on one replica and on two, beside a second job."""

import pytest

from tests.frameworks.launchers import Run, train_side_by_side

pytestmark = pytest.mark.timeout(600)
TORCH = {"kind": "PyTorchJob"}
WORKERS = TORCH | {"master": False}
ELASTIC = WORKERS | {"spec": {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 2}}}
TWO = {"replicas": 2, "gpus": 1}
FILES = {
    "one-machine.yaml": "distributed_type: MULTI_GPU\nnum_processes: 2\ngpu_ids: 0,1\n",
    "elsewhere.yaml": (
        "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 2\nmachine_rank: 0\n"
        "main_process_ip: 127.0.0.9\nmain_process_port: 29501\nrdzv_backend: c10d\n"
    ),
    "hostfile": "first slots=1\nsecond slots=1\n",
    "run.sh": 'set -e\nexport PYTHONPATH="$PWD:$PYTHONPATH"\ndeepspeed --num_gpus 2 "$@"\n',
}
CASES = {
    "torch": [
        Run("python with_torch.py", 2, replicas=2, gpus=2),
        Run("python with_torch.py", 2, replicas=2, **WORKERS),
    ],
    "torchrun-one": [
        Run("torchrun with_torch.py", 2, gpus=2),
        Run("torchrun with_torch.py", 2, gpus=2, **TORCH),
    ],
    "torchrun-two": [
        Run("torchrun with_torch.py", 4, replicas=2, gpus=2),
        Run("torchrun with_torch.py", 2, **TWO, **TORCH),
    ],
    "torchrun-usual-ports": [
        Run("python -m torch.distributed.run --master_port 29500 with_torch.py", 2, **TWO),
        Run("torchrun --rdzv_endpoint $MASTER_ADDR:29500 with_torch.py", 2, **TWO, **TORCH),
    ],
    "lightning-one": [
        Run("python with_lightning.py 2 1", 2),
        Run("python with_lightning.py 2 1", 2, gpus=2, **TORCH),
    ],
    "lightning-two": [
        Run("python with_lightning.py 1 2", 2, **TWO),
        Run("python with_lightning.py 2 2", 4, replicas=2, gpus=2, **TORCH),
    ],
    "lightning-torchrun": [
        Run("torchrun with_lightning.py 2 1", 2, gpus=2),
        Run("torchrun with_lightning.py 1 2", 2, **TWO, **TORCH),
    ],
    "fabric": [
        Run("python with_fabric.py 2 1", 2, gpus=2),
        Run("python with_fabric.py 1 2", 2, **TWO, **WORKERS),
    ],
    "fabric-run": [
        Run("fabric run with_fabric.py --accelerator cpu --devices 2", 2, gpus=2),
        Run("fabric run with_fabric.py --accelerator cpu", 2, **TWO, **TORCH),
    ],
    "transformers-torchrun": [
        Run("torchrun with_transformers.py", 2, gpus=2),
        Run("torchrun with_transformers.py", 2, **TWO, **TORCH),
    ],
    "transformers-otherwise": [
        Run("python with_transformers.py", 2, **TWO),
        Run("accelerate launch with_transformers.py", 2, gpus=2, **TORCH),
    ],
    "accelerate-two": [
        Run("accelerate launch with_accelerate.py", 4, replicas=2, gpus=2),
        Run("accelerate launch --multi_gpu with_accelerate.py", 2, **TWO, **TORCH),
    ],
    "accelerate-counts": [
        Run("python -m accelerate.commands.launch --cpu --num_processes 2 with_accelerate.py", 2),
        Run("accelerate launch --num_processes 2 with_accelerate.py", 2, **TWO, **WORKERS),
    ],
    "accelerate-config": [
        Run("accelerate launch --config_file one-machine.yaml with_accelerate.py", 2, gpus=2),
        Run("accelerate launch --config_file elsewhere.yaml with_accelerate.py", 2, **TWO, **TORCH),
    ],
    "accelerate-elastic": [Run("accelerate launch with_accelerate.py", 2, **TWO, **ELASTIC)],
    "deepspeed-one": [
        Run("bash run.sh with_deepspeed.py", 2, gpus=2),
        Run("deepspeed with_deepspeed.py", 2, gpus=2, **TORCH),
    ],
    "deepspeed-two": [
        Run("deepspeed with_deepspeed.py", 4, replicas=2, gpus=2),
        Run(
            "deepspeed --no_ssh --hostfile hostfile --node_rank $RANK --master_addr $MASTER_ADDR"
            " with_deepspeed.py",
            2,
            **TWO,
            **TORCH,
        ),
    ],
    "jax-one": [Run("python with_jax.py", 1), Run("python with_jax.py", 1, kind="JAXJob")],
    "jax-two": [
        Run("python with_jax.py", 2, replicas=2),
        Run("python with_jax.py", 2, replicas=2, kind="JAXJob"),
        Run("python with_jax.py kubeflow", 2, replicas=2, kind="JAXJob"),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_the_ranks_train_together(cluster, tmp_path, case):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    train_side_by_side(cluster, tmp_path, *CASES[case])
