"""Writes the files that later versions must open. Run it once at a release, with a Python that has torch:

python -m tests.released.make_files tests/released/VERSION
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import bridge
from bridge.conformance.recordings import read_recording, write_recording
from scripts.saving import save_without_paths


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Conv2d(1, 8, 3, padding=1)
        self.second = torch.nn.Conv2d(8, 8, 3, padding=1)
        self.lstm = torch.nn.LSTM(8, 4, batch_first=True)
        self.head = torch.nn.Linear(4, 32)
        self.scale = 1.0

    def forward(self, x: torch.Tensor, copies: int) -> dict[str, torch.Tensor]:
        # With a large batch, an optimized layer uses its packed weights.
        maps = self.second(self.first(x.repeat(copies, 1, 1, 1)).relu())
        steps, (hidden, _) = self.lstm(maps.flatten(2).transpose(1, 2))
        return {"tags": self.head(steps)[-1, -1] * self.scale, "hidden": hidden[0, -1]}


def main(output_directory):
    torch.manual_seed(0)
    tagger, x = Tagger().eval(), torch.randn(1, 1, 8, 8)
    original = output_directory / "original.pt"
    save_without_paths(torch.jit.script(tagger), original, {"labels.txt": "noun verb"})
    with torch.no_grad():
        np.savez(output_directory / "torch.npz", x=x, **tagger(x, 1))
    cases = [(x, 1), (x, 512)]
    bridge.convert(original, output_directory / "optimized.pt", optimize=True, cases=cases)
    bridge.compare(original, cases, runtimes=["torch"], save=output_directory / "outputs.npz")
    # Keep the libraries' file names but not their local paths.
    recording = read_recording(output_directory / "outputs.npz")
    recording.run.runtime = "torch"
    recording.run.libraries = [Path(file).name for file in recording.run.libraries]
    write_recording(output_directory / "outputs.npz", recording)
    model = bridge.load(original)
    model.scale = 2.0
    model.save(output_directory / "saved.pt")
    (output_directory / "pickled.pkl").write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
