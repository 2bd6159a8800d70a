package com.acme;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.bytedeco.pytorch.IValue;
import org.bytedeco.pytorch.IValueVector;
import org.bytedeco.pytorch.JitModule;
import org.bytedeco.pytorch.Tensor;

/** A service as a team might write it for its JVM. It knows nothing of Python. */
public class DigitService {
    public static class Guess {
        public final int digit;
        public final double probability;

        Guess(int digit, double probability) {
            this.digit = digit;
            this.probability = probability;
        }
    }

    private final JitModule model;
    private final Map<String, Tensor> inbox = new LinkedHashMap<>();

    public DigitService(JitModule model) {
        this.model = model;
    }

    /** Calls any method of the model. */
    public IValue call(String method, List<IValue> arguments) {
        try (IValueVector stack = new IValueVector(arguments.toArray(new IValue[0]))) {
            return model.get_method(method).apply(stack);
        }
    }

    public Tensor probabilities(Tensor images) {
        try (IValue input = new IValue(images); IValue logits = call("forward", List.of(input))) {
            return logits.toTensor().softmax(1);
        }
    }

    /** The likeliest digits for one image, best first. */
    public List<Guess> topGuesses(Tensor image, int count) {
        if (count < 1 || count > 10) {
            throw new IllegalArgumentException("count must be from 1 to 10, not " + count);
        }
        Tensor row = probabilities(image.unsqueeze(0)).get(0);
        List<Guess> guesses = new ArrayList<>();
        for (int digit = 0; digit < 10; digit++) {
            guesses.add(new Guess(digit, row.get(digit).item_double()));
        }
        guesses.sort((a, b) -> Double.compare(b.probability, a.probability));
        return guesses.subList(0, count);
    }

    /** Keeps the images until {@link #readInbox}. */
    public void submit(Map<String, Tensor> imagesByName) {
        inbox.putAll(imagesByName);
    }

    public Map<String, Integer> readInbox() {
        Map<String, Integer> digits = new LinkedHashMap<>();
        inbox.forEach((name, image) -> digits.put(name, topGuesses(image, 1).get(0).digit));
        inbox.clear();
        return digits;
    }
}
