"""Two ranks that Lightning starts itself, with validation and a checkpoint."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return self.net(batch).sum()

    def validation_step(self, batch):
        self.net(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


training = DataLoader(torch.rand(48, 4), 4)
validation = DataLoader(torch.rand(16, 4), 4)
next(iter(training))  # a look at the data, before the ranks exist
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=2,
    logger=False,
    num_sanity_val_steps=0,
    default_root_dir=sys.argv[1],
)
trainer.fit(Regressor(), training, validation)
