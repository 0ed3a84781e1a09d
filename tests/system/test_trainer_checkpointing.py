"""A Hugging Face Trainer is preempted, with the code and the command of the checkpointing page."""

import re
import shlex

import pytest

from ganger.jobs.status import state_name
from tests.cluster import REPOSITORY, until
from tests.frameworks.launchers import OFFLINE

pytestmark = pytest.mark.timeout(600)
PAGE = (REPOSITORY / "docs/checkpointing.md").read_text().partition("## Hugging Face Trainer")[2]
TRAINER = """
import os
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

class Steps(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        attempt = os.environ["GANGER_ATTEMPT"]
        with open(f"steps-{attempt}-{args.process_index}", "a") as log:
            print(state.global_step, file=log)
        control.should_training_stop |= attempt == "1"

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
data = [{"input_ids": text, "labels": text} for text in torch.randint(32, (100_000, 8))]
arguments = TrainingArguments(
    "out", use_cpu=True, max_steps=10**6, save_steps=10**6, dataloader_num_workers=2
)
trainer = Trainer(model, arguments, train_dataset=data, callbacks=[Steps()])
"""
RECIPE = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]


def test_a_preempted_trainer_on_two_replicas_loses_no_step(start_cluster, tmp_path):
    check_no_step_is_lost(start_cluster, tmp_path, TRAINER + RECIPE)


def check_no_step_is_lost(start_cluster, tmp_path, script):
    (tmp_path / "queues.yaml").write_text("queues: {a: 10%, b: 90%}\npreemption: {grace: 1s}\n")
    size = {"vcores": 4, "gpu": 2}
    cluster = start_cluster(nodes=1, resources=size, queues=tmp_path / "queues.yaml")
    (tmp_path / "tune.py").write_text(script)
    command = shlex.split(re.search(r"ganger submit (.*)", PAGE)[1])
    offline = [f"--env={name}={value}" for name, value in OFFLINE.items()]
    cluster.ganger("submit", "--queue=a", *offline, *command, cwd=tmp_path)

    def steps(attempt, rank):
        path = tmp_path / f"steps-{attempt}-{rank}"
        return [*map(int, path.read_text().split())] if path.exists() else []

    until(lambda: len(steps(0, 0)) > 5, "training", 300)
    cluster.ganger("run", "--queue=b", "--gpus=1", "--", "true", timeout=200)
    job = cluster.client.wait("tune", timeout=300)
    assert (state_name(job), job.retries) == ("Succeeded", 0), cluster.log(job)
    reasons = [event.reason for event in cluster.client.events("tune")]
    assert "Preempted" in reasons and "Killed" not in reasons
    assert steps(1, 0) == steps(1, 1) == [steps(0, 0)[-1] + 1] == [steps(0, 1)[-1] + 1]
