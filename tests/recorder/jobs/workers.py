"""Workers that block, under each way of starting them; then one that is killed."""

import os
import signal
import time

from torch.utils.data import DataLoader


class Store:
    def __init__(self, fatal_index=None):
        self.fatal_index = fatal_index

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == self.fatal_index:
            self.ballast = b"x" * 200_000_000
            time.sleep(3)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.1)
        return index


if __name__ == "__main__":
    loaders = [
        DataLoader(Store(), 2, num_workers=2, multiprocessing_context="fork"),
        DataLoader(Store(), 2, num_workers=1, multiprocessing_context="spawn"),
        DataLoader(Store(), 2, num_workers=1, multiprocessing_context="forkserver"),
        DataLoader(Store(), 2, num_workers=2, persistent_workers=True),
    ]
    for loader in [*loaders, loaders[0], loaders[3]]:
        print(*(index for batch in loader for index in batch.tolist()))
    del loader, loaders
    list(DataLoader(Store(fatal_index=1), num_workers=2, multiprocessing_context="fork"))
