import sys

import proof
import torch
from lightning.fabric import Fabric

if sys.argv[1:]:
    fabric = Fabric(accelerator="cpu", devices=int(sys.argv[1]), num_nodes=int(sys.argv[2]))
    fabric.launch()
else:
    fabric = Fabric()
model, data = proof.regression()
before = proof.weights(model)
parallel, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
for inputs, targets in fabric.setup_dataloaders(torch.utils.data.DataLoader(data, batch_size=4)):
    optimizer.zero_grad()
    fabric.backward(torch.nn.functional.mse_loss(parallel(inputs), targets))
    optimizer.step()
proof.report_torch(before, model)
