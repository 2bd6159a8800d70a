"""Train the model of examples/quickstart.py. Needs torch and scikit-learn: `python -m scripts.make_digits`.

The data is "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning
Repository, CC BY 4.0), in the copy that ships with scikit-learn.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from scripts.saving import save_without_paths

EXAMPLES = Path(__file__).parent.parent / "examples"
HELD_OUT = 300


class Reading(NamedTuple):
    digit: int
    confidence: float


class DigitReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10)),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Logits for a batch of 8 x 8 images, whose pixels run from 0 to 16."""
        return self.layers(images.float().unsqueeze(1) / 16)

    @torch.jit.export
    def read(self, images: torch.Tensor) -> list[Reading]:
        confidences, digits = self.forward(images).softmax(1).max(1)
        return [Reading(int(digits[row]), float(confidences[row])) for row in range(len(digits))]


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    images, labels = torch.tensor(data.images, dtype=torch.uint8), torch.tensor(data.target)
    model = DigitReader()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(30):
        for rows in torch.randperm(len(images) - HELD_OUT).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    credit = {"credit.txt": " ".join(__doc__.split("\n\n")[1].split())}
    save_without_paths(torch.jit.script(model.eval()), EXAMPLES / "digits.pt", credit)
    np.save(EXAMPLES / "digits.npy", images[-HELD_OUT:].numpy())
    np.save(EXAMPLES / "digit_labels.npy", labels[-HELD_OUT:].numpy().astype(np.uint8))
    print(
        "held-out accuracy", (model(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]).float().mean().item()
    )


if __name__ == "__main__":
    main()
