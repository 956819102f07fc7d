"""Hugging Face's Trainer, with accumulation, evaluation and a checkpoint."""

import sys

import torch
from transformers import Trainer, TrainingArguments


class Regressor(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}


rows = [{"x": torch.rand(4), "labels": 1.0} for _ in range(48)]
arguments = TrainingArguments(
    sys.argv[1],
    num_train_epochs=2,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    gradient_accumulation_steps=3,
    eval_strategy="epoch",
    save_steps=100,
    report_to="none",
    use_cpu=True,
)
trainer = Trainer(Regressor(4, 1), arguments, train_dataset=rows, eval_dataset=rows[:8])
trainer.train()
