import proof
import torch

torch.distributed.init_process_group("gloo", init_method="env://")
model, data = proof.regression()
before = proof.weights(model)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
for inputs, targets in torch.utils.data.DataLoader(data, batch_size=4):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(parallel(inputs), targets).backward()
    optimizer.step()
proof.report_torch(before, model)
torch.distributed.destroy_process_group()
