import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.pytorch.*;
import org.bytedeco.pytorch.global.torch;

/** A model as a Java service would call it, with the presets' defaults. It follows the protocol of peers.py. */
public class Timer {
    public static void main(String[] arguments) throws Exception {
        JitModule model = torch.load(arguments[0]);
        IValueVector inputs = new IValueVector();
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (NoGradGuard inference = new NoGradGuard()) {
            for (String line; (line = requests.readLine()) != null; ) {
                String[] fields = line.split("\t");
                Object reply = null;
                switch (fields[0]) {
                    case "clear":
                        inputs.clear();
                        break;
                    case "int":
                        inputs.push_back(new IValue(Long.parseLong(fields[1])));
                        break;
                    case "float32":
                    case "int64":
                        inputs.push_back(new IValue(readTensor(fields)));
                        break;
                    case "time":
                        reply = timeCalls(model, inputs, Double.parseDouble(fields[1]), Integer.parseInt(fields[2]));
                        break;
                    case "result":
                        writeResult(model.forward(inputs), fields[1]);
                        break;
                    default:
                        throw new IllegalArgumentException(line);
                }
                Thread.sleep(50); // Until the thread pools have stopped spinning.
                System.out.println(reply);
            }
        }
    }

    /** The fields are the dtype, a file of raw elements, and the sizes. */
    private static Tensor readTensor(String[] fields) throws Exception {
        long[] sizes = Arrays.stream(fields, 2, fields.length).mapToLong(Long::parseLong).toArray();
        torch.ScalarType dtype = fields[0].equals("int64") ? torch.ScalarType.Long : torch.ScalarType.Float;
        Tensor tensor = torch.empty(sizes, new TensorOptions(dtype), new MemoryFormatOptional());
        new BytePointer(tensor.data_ptr()).put(Files.readAllBytes(Paths.get(fields[1])));
        return tensor;
    }

    private static void writeResult(IValue result, String path) throws Exception {
        try (IValue owner = result) {
            byte[] elements = new byte[(int) owner.toTensor().nbytes()];
            new BytePointer(owner.toTensor().data_ptr()).get(elements);
            Files.write(Paths.get(path), elements);
        }
    }

    private static List<Double> timeCalls(JitModule model, IValueVector inputs, double seconds, int minCallCount) {
        List<Double> samples = new ArrayList<>();
        long end = System.nanoTime() + (long) (seconds * 1e9);
        for (long start; (start = System.nanoTime()) - end < 0 || samples.size() < minCallCount; ) {
            model.forward(inputs).close();
            samples.add((System.nanoTime() - start) / 1e9);
        }
        return samples;
    }
}
