"""Train a small network on handwritten digits with the presets' own layers and optimizer.

The images are those of quickstart.py, which credits them. Give a number of steps to train for longer.
"""

import sys
from pathlib import Path

import numpy as np

import bridge
from bridge import java

HERE = Path(__file__).parent
STEP_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 500

pixels = np.load(HERE / "digits.npy").reshape(-1, 64).astype(np.float32) / 16
labels = np.load(HERE / "digit_labels.npy").astype(np.int64)

java.torch.manual_seed(0)
hidden, output = java.LinearImpl(64, 32), java.LinearImpl(32, 10)
optimizer = java.SGD(hidden.parameters() + output.parameters(), java.SGDOptions(0.1).momentum(0.9))


def compute_logits(batch):
    return output.forward(hidden.forward(batch).relu())


rng = np.random.default_rng(0)
for step in range(STEP_COUNT + 1):
    rows = rng.integers(240, size=32)
    optimizer.zero_grad()
    with bridge.enable_grad():
        loss = java.torch.cross_entropy(compute_logits(pixels[rows]), labels[rows])
    loss.backward()
    optimizer.step()
    if step % max(STEP_COUNT // 5, 1) == 0:
        print(f"step {step}: loss {loss.item():.4f}, {bridge.live_handles()} native objects")

correct_count = (compute_logits(pixels[240:]).argmax(1) == labels[240:]).sum().item()
print(f"{correct_count} of {len(labels) - 240} held-out digits correct")
