import java.io.PrintWriter;
import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.stream.Stream;
import org.bytedeco.javacpp.*;
import org.bytedeco.pytorch.Scalar;

/**
 * Runs steps on the presets and writes one outcome for each: {@code Cases STEPS OUTCOMES MODELS}.
 *
 * <p>A step is a variable's name and then an expression in prefix form: its kind, its operand count
 * and the operands. Members are resolved by reflection, so that one source serves every version.
 */
public class Cases {
    /** This version lacks a member, or a step depends on a missing result. */
    static class MissingMemberException extends Exception {}

    static final String PACKAGE = "org.bytedeco.pytorch.";
    /** Every object is retained, so that no borrowed pointer can dangle. */
    static final List<Object> retained = new ArrayList<>();

    static final Map<String, Object> variables = new HashMap<>();

    public static void main(String[] arguments) throws Throwable {
        Fixtures.models = Path.of(arguments[2]);
        Loader.load(org.bytedeco.pytorch.global.torch.class);
        try (PrintWriter outcomes = new PrintWriter(Files.newBufferedWriter(Path.of(arguments[1])), true)) {
            for (String step : Files.readAllLines(Path.of(arguments[0]))) {
                outcomes.println(runStep(List.of(step.split(" ")).iterator()));
            }
        }
    }

    static String runStep(Iterator<String> tokens) throws Throwable {
        String variable = tokens.next();
        try {
            Object result = evaluateExpression(tokens);
            variables.put(variable, result);
            return variable.startsWith("_") ? "done" : Renderer.renderResult(result);
        } catch (MissingMemberException absent) {
            variables.remove(variable);
            return "absent";
        } catch (RuntimeException failure) {
            // C++ throws exactly this class. Any other indicates a bug in this program.
            if (failure.getClass() != RuntimeException.class) throw failure;
            variables.remove(variable);
            return failure.getMessage().contains("without overflow") ? "overflows" : "fails";
        }
    }

    static Object evaluateExpression(Iterator<String> tokens) throws Throwable {
        String kind = tokens.next(), operand = tokens.next();
        switch (kind) {
            case "none": return null;
            case "bool": return operand.equals("1");
            case "int": return Long.parseLong(operand);
            case "float": return Double.longBitsToDouble(Long.parseUnsignedLong(operand, 16));
            case "text": return HexFormat.of().parseHex(operand.substring(1));
            case "variable":
                if (!variables.containsKey(operand)) throw new MissingMemberException();
                return variables.get(operand);
            default:
                List<Object> operands = new ArrayList<>();
                for (int left = Integer.parseInt(operand); left > 0; left--) operands.add(evaluateExpression(tokens));
                return retain(kind.equals("call") ? callMember(operands) : Fixtures.createFixture(kind, operands));
        }
    }

    /** The operands are a class, a signature, the receiver if there is one, and the arguments. */
    static Object callMember(List<Object> operands) throws Throwable {
        Executable member = findMember(Fixtures.decodeText(operands.get(0)), Fixtures.decodeText(operands.get(1)));
        Class<?>[] types = member.getParameterTypes();
        List<Object> argumentOperands = operands.subList(operands.size() - types.length, operands.size());
        Object[] arguments = new Object[types.length];
        for (int i = 0; i < types.length; i++) arguments[i] = retain(Fixtures.convertOperand(argumentOperands.get(i), types[i]));
        try {
            if (member instanceof Constructor<?> constructor) return constructor.newInstance(arguments);
            Object receiver = Modifier.isStatic(member.getModifiers()) ? null : operands.get(2);
            return interpretResult(member.getName(), receiver, retain(((Method) member).invoke(receiver, arguments)));
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
    }

    /** Converts a result whose Java type is ambiguous, such as an unsigned int or a pointer to an array. */
    static Object interpretResult(String member, Object receiver, Object result) {
        if (result == receiver && !member.equals("toIValue")) return null;
        switch (member) {
            case "toByte": return Byte.toUnsignedLong((Byte) result);
            case "toUInt16": return Short.toUnsignedLong((Short) result);
            case "toUInt32": return Integer.toUnsignedLong((Integer) result);
            case "toUInt", "toUInt64": return Renderer.toUnsigned((Long) result);
            case "toStringRef", "toStringView", "doc_string", "toUnqualString":
                return result == null ? new byte[0] : result;
            case "getAttributes", "properties", "toComplexDoubleVector", "toOptionalTensorVector":
                List<Object> items = new ArrayList<>();
                Pointer first = (Pointer) result;
                for (long i = 0; first != null && i < first.limit(); i++) items.add(first.getPointer(i));
                return items;
            case "data_ptr":
                Pointer data = (Pointer) result;
                if (((Scalar) receiver).isFloatingPoint()) return new DoublePointer(data).get();
                return new LongPointer(data).get();
            default: return result;
        }
    }

    static final Map<String, Map<String, Executable>> members = new HashMap<>();

    static Executable findMember(String className, String signature) throws Exception {
        if (!members.containsKey(className)) {
            Map<String, Executable> bySignature = new HashMap<>();
            for (Executable member : listPublicMembers(Class.forName(PACKAGE + className))) {
                bySignature.put(formatSignature(member), member);
            }
            members.put(className, bySignature);
        }
        // Only the BytePointer overloads preserve arbitrary bytes.
        Executable member = members.get(className).get(signature.replaceAll("\\bString\\b", "BytePointer"));
        if (member == null) throw new MissingMemberException();
        return member;
    }

    static List<Executable> listPublicMembers(Class<?> owner) {
        List<Executable> all = new ArrayList<>(List.of(owner.getMethods()));
        all.addAll(List.of(owner.getConstructors()));
        return all;
    }

    static String formatSignature(Executable member) {
        StringJoiner types = new StringJoiner(", ", "(", ")");
        for (Class<?> type : member.getParameterTypes()) types.add(type.getSimpleName());
        return (member instanceof Method ? member.getName() : member.getDeclaringClass().getSimpleName()) + types;
    }

    static final Map<List<Object>, List<Method>> overloadsByName = new HashMap<>();

    /** Invokes a method whose class or return type differs between versions. */
    static Object invokeMethod(Object receiver, String name, Object... arguments) throws Throwable {
        Class<?> owner = receiver instanceof Class<?> named ? named : receiver.getClass();
        List<Method> overloads = overloadsByName.computeIfAbsent(
            List.of(owner, name), key -> Stream.of(owner.getMethods()).filter(m -> m.getName().equals(name)).toList());
        for (Method method : overloads) {
            if (acceptsArguments(method, arguments)) {
                try {
                    return retain(method.invoke(receiver, arguments));
                } catch (InvocationTargetException thrown) {
                    throw thrown.getCause();
                }
            }
        }
        throw new MissingMemberException();
    }

    /** Invokes the constructor with exactly this parameter class, never the Pointer cast constructor. */
    static Object constructInstance(Class<?> type, Class<?> parameter, Object argument) throws Exception {
        return retain(type.getConstructor(parameter).newInstance(argument));
    }

    static boolean acceptsArguments(Method method, Object[] arguments) {
        Class<?>[] types = method.getParameterTypes();
        if (types.length != arguments.length) return false;
        for (int i = 0; i < types.length; i++) {
            if (!(types[i] == long.class ? Long.class : types[i]).isInstance(arguments[i])) return false;
        }
        return true;
    }

    static <T> T retain(T object) {
        retained.add(object);
        return object;
    }
}
