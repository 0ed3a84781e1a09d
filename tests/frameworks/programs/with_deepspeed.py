import sys

import deepspeed
import proof
import torch

if "--compile-nothing" in sys.argv:
    # On CPUs DeepSpeed first spends minutes on building this, which only inference uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
model, data = proof.regression()
before = proof.weights(model)
engine, _, _, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
    config={"train_micro_batch_size_per_gpu": 4},
)
for inputs, targets in torch.utils.data.DataLoader(data, batch_size=4):
    engine.backward(torch.nn.functional.mse_loss(engine(inputs), targets))
    engine.step()
proof.report_torch(before, model)
