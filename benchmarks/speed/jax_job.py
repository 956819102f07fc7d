"""A JAX job that is short of data, under JAX's own profiler: `jax_job.py FOLDER STEPS`."""

import sys

import jax
import numpy as np


def token_id(word):
    return hash(word) % 1000


def batches():
    words = [str(number) for number in range(64 * 128)]
    while True:
        yield np.array([token_id(word) for word in words], np.float32).reshape(64, 128)


@jax.jit
def train_step(weights, batch):
    return weights - 1e-9 * jax.grad(lambda own: ((batch @ own) ** 2).mean())(weights)


if __name__ == "__main__":
    source = batches()
    weights = train_step(np.ones((128, 128), np.float32), next(source))
    with jax.profiler.trace(sys.argv[1]):
        for step in range(int(sys.argv[2])):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                weights = train_step(weights, next(source)).block_until_ready()
