import proof
import torch
from accelerate import Accelerator

accelerator = Accelerator()
model, data = proof.regression()
before = proof.weights(model)
parallel, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=0.1),
    torch.utils.data.DataLoader(data, batch_size=4),
)
for inputs, targets in loader:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(parallel(inputs), targets))
    optimizer.step()
proof.report_torch(before, model)
accelerator.end_training()
