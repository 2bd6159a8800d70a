import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.pytorch.CompilationUnit;
import org.bytedeco.pytorch.Device;
import org.bytedeco.pytorch.DeviceOptional;
import org.bytedeco.pytorch.IValue;
import org.bytedeco.pytorch.IValueVector;
import org.bytedeco.pytorch.JitModule;
import org.bytedeco.pytorch.Method;
import org.bytedeco.pytorch.NoGradGuard;
import org.bytedeco.pytorch.QualifiedName;
import org.bytedeco.pytorch.Symbol;
import org.bytedeco.pytorch.global.torch;

/**
 * Runs a model as a Java service does: with the default settings of the presets, and without Python.
 *
 * <p>It uses only calls that are memory-safe in every pinned version of the presets, and delegates constructing
 * and serializing values to libtorch. runner_process.py describes its files in the working directory.
 */
public final class ModelRunner {
    private static final String SAVE_SOURCE = "def save(value: Any, path: str):\n    torch.save(value, path)\n";

    public static void main(String[] arguments) throws IOException {
        List<String> job = Files.readAllLines(Path.of("job.txt"));
        try {
            Loader.load(torch.class);
            writeDescription();
            Files.readAllLines(Path.of("libraries.txt")).forEach(System::load);
            if (job.get(0).equals("check")) {
                checkModel(job.get(1), job.subList(2, job.size()));
            } else if (job.get(0).equals("run")) {
                runCases(job.get(1), job.get(2), job.get(3), Integer.parseInt(job.get(4)), Integer.parseInt(job.get(5)));
            }
        } catch (RuntimeException | LinkageError error) {
            Files.write(Path.of("error.txt"), String.valueOf(error).getBytes(StandardCharsets.UTF_8));
        }
    }

    private static void checkModel(String modelFile, List<String> operators) throws IOException {
        List<String> missing = new ArrayList<>();
        for (String operator : operators) {
            if (torch.getAllOperatorsFor(Symbol.fromQualString(operator)).size() == 0) {
                missing.add(operator);
            }
        }
        Files.write(Path.of("missing.txt"), missing);
        loadModule(modelFile).close();
    }

    private static void runCases(String modelFile, String methodName, String inputsFile, int caseCount, int arity)
            throws IOException {
        try (NoGradGuard noGradGuard = new NoGradGuard();
                JitModule model = loadModule(modelFile);
                Method method = model.get_method(methodName);
                JitModule inputs = loadModule(inputsFile);
                CompilationUnit saveUnit = torch.compile(SAVE_SOURCE)) {
            Files.createFile(Path.of("loaded"));
            for (int caseIndex = 0; caseIndex < caseCount; caseIndex++) {
                try (IValueVector stack = new IValueVector()) {
                    for (int argumentIndex = 0; argumentIndex < arity; argumentIndex++) {
                        stack.push_back(inputs.attr("case" + caseIndex + "_" + argumentIndex));
                    }
                    method.run(stack);
                    stack.push_back(new IValue("output" + caseIndex));
                    saveUnit.get_function(new QualifiedName("save")).run(stack);
                }
            }
        }
    }

    private static JitModule loadModule(String file) {
        return torch.load(file, new DeviceOptional(new Device("cpu")), true);
    }

    /** Writes about.txt: the presets version, then lines that end in the paths of native libraries. */
    private static void writeDescription() throws IOException {
        List<String> lines = new ArrayList<>();
        lines.add("presets " + torch.class.getPackage().getImplementationVersion() + ", Java " + Runtime.version().feature());
        lines.addAll(Loader.getLoadedLibraries().values());
        Path maps = Path.of("/proc/self/maps");
        if (Files.exists(maps)) {
            lines.add(new String(Files.readAllBytes(maps), StandardCharsets.UTF_8));
        }
        Files.write(Path.of("about.txt"), lines);
    }
}
