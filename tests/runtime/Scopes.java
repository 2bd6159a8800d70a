package scopes;

import java.util.List;
import org.bytedeco.javacpp.*;
import org.bytedeco.pytorch.*;
import org.bytedeco.pytorch.global.torch;

/** Java code that uses PointerScope, with and without try-with-resources. */
public class Scopes {
    public static PointerScope scope;
    public static Pointer allocated;
    public static Tensor stored;

    public static void openScope() { scope = new PointerScope(); }

    public static void closeScope() { scope.close(); }

    public static void allocatePointer() { allocated = new FloatPointer(4); }

    public static boolean isAllocationFreed() { return allocated.isNull(); }

    public static void storeTensor(Tensor tensor) { stored = tensor; }

    public static Tensor openScopeAndNegate(Tensor tensor) {
        openScope();
        Tensor result = torch.neg(tensor);
        allocated = result;
        return result;
    }

    public static List<Pointer> createPointers() {
        return List.of(new FloatPointer(new float[] {1, 2}), ClassType.create(
            new QualifiedNameOptional(new QualifiedName("Scoped")), new CompilationUnit()));
    }

    public static void runInScope(Runnable callback) {
        try (PointerScope inner = new PointerScope()) {
            callback.run();
            allocatePointer();
        }
    }
}
