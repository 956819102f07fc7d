"""Trains a small network to tell bright photos from dark ones. It makes the photos itself."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self):
        self.files = [photo(brightness) for brightness in (40, 80, 160, 200)]

    def __len__(self):
        return 640

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index % 4]))
        image = image.resize((64, 64))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return pixels, index % 4 // 2


def photo(brightness):
    noise = np.random.default_rng(brightness).integers(0, 50, (60, 80, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise + brightness).resize((1280, 960)).save(file, "JPEG")
    return file.getvalue()


def main():
    torch.set_num_threads(1)
    loader = DataLoader(Photos(), batch_size=8, shuffle=True)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2),
    )  # fmt: skip
    optimizer = torch.optim.Adam(model.parameters())
    for pixels, labels in loader:
        loss = nn.functional.cross_entropy(model(pixels), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
