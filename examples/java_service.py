"""Drive a Java service, DigitService.java, with NumPy arrays and plain Python values."""

from pathlib import Path

import numpy as np

import bridge
from bridge.conformance.java_program import compile_java

HERE = Path(__file__).parent

# Your own build would give you a jar to name here.
bridge.start(classpath=[compile_java([HERE / "DigitService.java"]).classes])
DigitService = bridge.java.import_class("com.acme.DigitService")
service = DigitService(bridge.load(HERE / "digits.pt"))
images, labels = np.load(HERE / "digits.npy"), np.load(HERE / "digit_labels.npy")

# Tensor in, Tensor out.
digits = service.probabilities(images).argmax(1).numpy()
print(f"{(digits == labels).sum()} of {len(labels)} correct")

# List<IValue> in, IValue out.
readings = service.call("read", [images[:3]]).to_python()
print("read:", [digit for digit, _confidence in readings])

# A List of the service's own class. Java's topGuesses is also top_guesses.
for guess in service.top_guesses(images[0], 2):
    print(f"guess: {guess.digit} ({guess.probability:.1%})")

# The service keeps these tensors after the call.
service.submit({"first": images[0], "second": images[1]})
print("inbox:", service.read_inbox())

try:
    service.top_guesses(images[0], 11)
except ValueError as error:
    print("rejected:", error)
