import sys

import lightning
import proof
import torch


class Regression(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model, data = proof.regression()
before = proof.weights(model)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(sys.argv[1]),
    num_nodes=int(sys.argv[2]),
    strategy="ddp",
    max_epochs=1,
    barebones=True,
)
trainer.fit(Regression(model), torch.utils.data.DataLoader(data, batch_size=4))
proof.report_torch(before, model)
