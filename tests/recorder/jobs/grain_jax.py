"""JAX, fed by Grain's threads and then by its processes."""

import time

import grain
import numpy as np


def read(index):
    time.sleep(0.02)
    return np.full(4, index, np.float32)


if __name__ == "__main__":
    import jax
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    step = jax.jit(lambda total, batch: total + batch.sum())
    batches = grain.MapDataset.range(48).map(read).batch(4)
    threads = batches.to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=2))
    processes = threads.mp_prefetch(grain.MultiprocessingOptions(num_workers=2))
    for dataset in (batches.to_iter_dataset(grain.ReadOptions(2, 2)), processes):
        total, iterator = 0.0, iter(dataset)
        for batch in iterator:
            total = step(total, batch)
        print(int(total), isinstance(iterator, grain.DatasetIterator))
        iterator.close()
