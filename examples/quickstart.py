"""Read handwritten digits with a small convolutional network, on the JVM's libtorch.

scripts/make_digits.py trained the model; these 300 images were held out. They are from "Optical Recognition
of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np

import bridge

HERE = Path(__file__).parent
SHADES = np.array(list(" .:*#"))

images, labels = np.load(HERE / "digits.npy"), np.load(HERE / "digit_labels.npy")
model = bridge.load(HERE / "digits.pt")
print(model.methods["read"].schema)

samples = images[:6]
for row in range(8):
    print("    ".join("".join(SHADES[image[row] // 4]) for image in samples))
print("".join(f"{reading.digit} ({reading.confidence:.0%})".ljust(12) for reading in model.read(samples)))

for name, module in [("as loaded", model), ("optimized", model.optimize())]:
    correct_count = int((module(images).argmax(axis=1) == labels).sum())
    print(f"{name}: {correct_count} of {len(labels)} correct")
