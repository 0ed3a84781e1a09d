import os
import sys

import jax
import jax.numpy as jnp
import proof
from jax.experimental.multihost_utils import process_allgather

if sys.argv[1:] == ["kubeflow"]:
    address = f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}"
    count, rank = int(os.environ["NUM_PROCESSES"]), int(os.environ["PROCESS_ID"])
    jax.distributed.initialize(address, count, rank)
else:
    jax.distributed.initialize()

inputs = jax.random.normal(jax.random.key(os.getpid()), (32, 4))
gradient = jax.grad(lambda weights: jnp.mean((inputs @ weights - inputs.sum(1)) ** 2))
before = weights = jnp.zeros(4)
for _ in range(4):
    weights -= 0.1 * process_allgather(gradient(weights)).mean(axis=0)
total = int(process_allgather(jnp.array(jax.process_index() + 1)).sum())
proof.report(jax.process_index(), jax.process_count(), total, before.tobytes(), weights.tobytes())
jax.distributed.shutdown()
