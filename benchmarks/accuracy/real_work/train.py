"""Trains as a plan's file says: `python train.py PLAN`. It knows nothing of Stallscope."""

import json
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import costs
import numpy as np

PLAN = SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text())["plan"])
STOPWATCH = costs.Stopwatch(Path(sys.argv[1]).with_name("stopwatch.txt"))
BATCH = PLAN.batch_size
BATCHES = PLAN.epoch_steps * PLAN.accumulation
IMPORTS = {
    "trainer": ["transformers.trainer"],
    "lightning": ["lightning", "torch._dynamo"],
    "accelerate": ["accelerate", "torch._dynamo"],
    "grain": ["grain", "jax"],
}

if PLAN.framework != "grain":
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

    class Net(nn.Module):
        """It repeats each batch until a step takes the planned time."""

        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Linear(costs.FEATURES, 384), nn.GELU(), nn.Linear(384, 384), nn.Linear(384, 1)
            )
            rows = torch.ones(256, costs.FEATURES)
            times = costs.times_for(
                PLAN.step_ms / PLAN.accumulation,
                lambda times: [self.layers(rows).sum().backward() for _ in range(times)],
            )
            self.repeats = times * len(rows) // BATCH

        def forward(self, x, labels):
            outputs = self.layers(x.repeat(self.repeats, 1)).view(self.repeats, -1).mean(0)
            return {"loss": (outputs - labels).square().mean()}

    class OneShard(IterableDataset):
        def __init__(self, samples):
            self.samples = samples

        def __iter__(self):
            for _ in range(1)[get_worker_info().id :: get_worker_info().num_workers]:
                for index in range(len(self.samples)):
                    yield self.samples[index]


def datasets(scratch, slowed=True):
    def samples(batches, activity):
        cost = PLAN.cost if slowed and activity == PLAN.slow_activity else None
        sample_ms = PLAN.load_ms / BATCH
        return costs.Samples(batches * BATCH, cost, sample_ms, PLAN.hot_share, scratch, STOPWATCH)

    return samples(BATCHES, "training"), samples(PLAN.evaluation_batches, "evaluation")


def collate(samples):
    batch = default_collate(samples)
    if PLAN.batch_megabytes:  # NumPy arrays are pickled through a pipe, unlike tensors
        batch["frames"] = np.zeros(PLAN.batch_megabytes * 2**20, np.uint8)
    return STOPWATCH.end_batch(batch)


def loaders(training, validation):
    data = OneShard(training) if PLAN.one_shard else training
    own = PLAN.slow_activity == "training"
    first = DataLoader(data, BATCH, num_workers=PLAN.workers * own, collate_fn=collate)
    return first, DataLoader(
        validation, BATCH, num_workers=PLAN.workers * (not own), collate_fn=collate
    )


def after_step(model, scratch, slowed=True):
    """What the loop does besides training: `after(step)`."""
    path = Path(scratch, "log")
    if PLAN.log_ms and slowed:
        times = costs.times_for(PLAN.log_ms, lambda n: costs.log_gradients(model, n, path))
    table = torch.ones(PLAN.checkpoint_megabytes * 2**18)

    def after(step):
        if PLAN.log_ms and slowed and step % PLAN.period == 0:
            costs.log_gradients(model, times, path)
        if PLAN.checkpoint_megabytes and step % PLAN.period == 0:
            torch.save([model.state_dict(), table], Path(scratch, "last.pt"))  # hot: save

    return after


def loop(model, training, validation, after, optimizer=None, backward=lambda x: x.backward()):
    optimizer, batches = optimizer or torch.optim.SGD(model.parameters(), 1e-4), 0
    for _ in range(PLAN.epochs):
        for batch in training():
            backward(model(batch["x"], batch["labels"])["loss"])
            batches += 1
            if batches % PLAN.accumulation == 0:
                optimizer.step()
                optimizer.zero_grad()
                after(batches // PLAN.accumulation)
        with torch.no_grad():
            for batch in validation if PLAN.evaluation_batches else ():
                model(batch["x"], batch["labels"])


def plain(scratch):
    model, (training, validation) = Net(), loaders(*datasets(scratch))
    loop(model, lambda: training, validation, after_step(model, scratch))


def get_batch(samples, first):
    return collate([samples[index] for index in range(first, first + BATCH)])


def function(scratch):
    model, (samples, _) = Net(), datasets(scratch)
    firsts = range(0, len(samples), BATCH)
    loop(model, lambda: (get_batch(samples, n) for n in firsts), (), after_step(model, scratch))


def nodes(scratch):
    import torchdata.nodes as tn

    model, (samples, _) = Net(), datasets(scratch)
    node = tn.IterableWrapper(range(0, len(samples), BATCH))
    node = tn.ParallelMapper(node, lambda first: get_batch(samples, first), PLAN.workers)
    loader = tn.Loader(node)
    loop(model, lambda: loader, (), after_step(model, scratch))


def accelerate(scratch):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Net()
    after, optimizer = after_step(model, scratch), torch.optim.SGD(model.parameters(), 1e-4)
    prepared = accelerator.prepare(model, optimizer, *loaders(*datasets(scratch)))
    model, optimizer, training, validation = prepared
    loop(model, lambda: training, validation, after, optimizer, accelerator.backward)


def one_rank(rank, scratch):
    address = f"file://{scratch}/rendezvous"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    model, slowed = Net(), rank == PLAN.slow_rank
    torch.distributed.broadcast_object_list(repeats := [model.repeats])
    (model.repeats,) = repeats
    training, validation = loaders(*datasets(scratch, slowed))
    after = after_step(model, scratch, slowed)
    loop(nn.parallel.DistributedDataParallel(model), lambda: training, validation, after)
    torch.distributed.destroy_process_group()


def ddp(scratch):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(one_rank, (scratch,), 2, start_method="fork")


def lightning(scratch):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()
            self.after = after_step(self.net, scratch)

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        validation_step = training_step

        def on_train_batch_end(self, *_):
            self.after(self.global_step)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    training, validation = loaders(*datasets(scratch))
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=PLAN.epochs,
        accumulate_grad_batches=PLAN.accumulation,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Module(), training, validation if PLAN.evaluation_batches else None)


def trainer(scratch):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        scratch,
        num_train_epochs=PLAN.epochs,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        gradient_accumulation_steps=PLAN.accumulation,
        dataloader_num_workers=PLAN.workers,
        eval_strategy="epoch" if PLAN.evaluation_batches else "no",
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    Trainer(Net(), arguments, collate, *datasets(scratch)).train()


def grain(scratch):
    import grain
    import jax

    @jax.jit
    def step(weights, x):
        def loss_of(weights):
            return jax.numpy.tanh(x.repeat(repeats, 0) @ weights).var()

        loss, gradient = jax.value_and_grad(loss_of)(weights)
        return weights - 1e-4 * gradient, loss

    weights, x = np.full((costs.FEATURES, 1024), 0.01, "f"), np.ones((BATCH, costs.FEATURES), "f")
    repeats = 1024 // BATCH
    float(step(weights, x)[1])
    times = costs.times_for(PLAN.step_ms, lambda n: [float(step(weights, x)[1]) for _ in range(n)])
    dataset = grain.MapDataset.source(datasets(scratch)[0]).repeat(PLAN.epochs).batch(BATCH)
    dataset = dataset.map(STOPWATCH.end_batch)
    for batch in dataset.to_iter_dataset(grain.ReadOptions(PLAN.workers, 4)):
        for _ in range(times):
            weights, loss = step(weights, batch["x"])
        float(loss)


def wait_for_turn():
    """The rig lets two jobs import and exit side by side, and one at a time train."""
    print("waiting for my turn", flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    for module in IMPORTS.get(PLAN.framework, ["torch._dynamo"]):
        import_module(module)
    wait_for_turn()
    if PLAN.one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        globals()[PLAN.framework](folder)
    wait_for_turn()
