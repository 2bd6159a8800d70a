import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Path;
import java.util.*;
import org.bytedeco.javacpp.*;
import org.bytedeco.pytorch.*;
import org.bytedeco.pytorch.global.torch;

/** Constructs the receivers and arguments of calls. */
class Fixtures {
    static Path models;
    static JitModule samples;

    static Object createFixture(String kind, List<Object> operands) throws Throwable {
        Object first = operands.isEmpty() ? null : operands.get(0);
        switch (kind) {
            case "sequence": return operands;
            case "same": return Renderer.renderResult(first).equals(Renderer.renderResult(operands.get(1)));
            case "complex": return new DoubleComplex((Double) first, (Double) operands.get(1));
            case "value": return toIValue(operands.get(1));
            case "list": return buildList(decodeText(first), operands.subList(1, operands.size()));
            case "tuple": return buildTuple(operands);
            case "dict": return buildDict(operands);
            case "typed_list": return new IValue(new GenericList(retain(new TensorOptionalList())));
            case "uint": return createUnsignedScalar((Long) first);
            case "sample": return getSamples().get_method(decodeText(first)).apply(retain(new IValueVector()));
            case "loaded_class": return loadModel("samples.pt").type();
            // The presets 2.1.2 move a storage out of its tensor when it goes into an IValue.
            case "storage": return retain(((IValue) first).toTensor().clone()).storage();
            case "quantizer": return ((IValue) first).toTensor().quantizer();
            case "generator": return torch.make_generator_cpu((Long) first);
            case "stream": return new Stream(0, retain(new Device("cpu")));
            case "dimname": return Dimname.fromSymbol(retain(Symbol.dimname(decodeText(first))));
            case "aliased": return new HashAliasedIValues();
            case "memo": return createMemo();
            case "unit": return new CompilationUnit();
            case "class": return loadEmptyClass(decodeText(first));
            case "define": defineMethod((ClassType) first, decodeText(operands.get(1))); return null;
            case "detached": return defineDetachedMethod((ClassType) first, decodeText(operands.get(1)));
            case "function": return retain(retain(torch.compile(decodeText(first) + "\n")).get_functions()).get(0);
            case "meta": return createShapeMeta(first, operands.get(1));
            default: throw new IllegalArgumentException(kind);
        }
    }

    /** Converts an operand to the parameter type. */
    static Object convertOperand(Object operand, Class<?> type) throws Throwable {
        if (operand == null || type.isInstance(operand)) return operand;
        if (type.isEnum()) return Renderer.findEnumMember(type, decodeText(operand));
        switch (type.getSimpleName()) {
            case "boolean", "long", "double": return operand;
            case "byte": return ((Long) operand).byteValue();
            case "short": return ((Long) operand).shortValue();
            case "int": return ((Number) operand).intValue();
            case "float": return ((Double) operand).floatValue();
            case "FloatComplex":
                DoubleComplex number = (DoubleComplex) operand;
                return new FloatComplex((float) number.real(), (float) number.imag());
            case "SymInt": return new SymInt((long) (Long) operand);
            case "SymFloat": return new SymFloat((double) (Double) operand);
            case "SymBool": return new SymBool((boolean) (Boolean) operand);
            case "BytePointer": return toBytePointer((byte[]) operand);
            case "TypePtr":
                return operand instanceof ClassType classType ? new Type.TypePtr(classType) : parseType(decodeText(operand));
            case "Type": return parseType(decodeText(operand)).get();
            case "QualifiedNameOptional": return toQualifiedName(decodeText(operand));
            case "DeviceOptional": return new DeviceOptional(retain(new Device(decodeText(operand))));
            case "FunctionSchema": return ((Function) operand).getSchema();
            case "TypeArrayRef": return new TypeArrayRef((TypeVector) convertOperand(operand, TypeVector.class));
            case "TypeVector": return fillVector(new TypeVector(), operand, Type.TypePtr.class);
            case "StringVector": return fillVector(new StringVector(), operand, BytePointer.class);
            case "SymDimVector": return fillVector(new SymDimVector(), operand, SymInt.class);
            // Half, BFloat16 and the 8-bit floats.
            default: return Cases.constructInstance(type, float.class, ((Double) operand).floatValue());
        }
    }

    static Object fillVector(Object vector, Object items, Class<?> itemType) throws Throwable {
        for (Object item : (List<?>) items) Cases.invokeMethod(vector, "push_back", retain(convertOperand(item, itemType)));
        return retain(vector);
    }

    static IValue toIValue(Object literal) {
        if (literal == null) return retain(new IValue());
        if (literal instanceof IValue value) return value;
        if (literal instanceof Boolean flag) return retain(new IValue((boolean) flag));
        if (literal instanceof Long number) return retain(new IValue((long) number));
        if (literal instanceof Double number) return retain(new IValue((double) number));
        if (literal instanceof DoubleComplex number) return retain(new IValue(retain(new Scalar(number))));
        return retain(new IValue(toBytePointer((byte[]) literal)));
    }

    static IValue buildList(String itemType, List<Object> items) {
        GenericList list = retain(new GenericList(parseType(itemType)));
        for (Object item : items) list.push_back(toIValue(item));
        return new IValue(list);
    }

    static Object buildTuple(List<Object> items) throws Throwable {
        Object tuple = Cases.invokeMethod(Tuple.class, "create", buildStack(items));
        return Cases.constructInstance(IValue.class, tuple.getClass(), tuple);
    }

    /** Java has no constructor for a dict, so a script builds it from two types, the keys and the values. */
    static IValue buildDict(List<Object> operands) {
        String source = ("def f(keys: List[%1$s], values: List[%2$s]):\n  result: Dict[%1$s, %2$s] = {}\n"
                + "  for i in range(len(keys)):\n    result[keys[i]] = values[i]\n  return result\n")
            .formatted(decodeText(operands.get(0)), decodeText(operands.get(1)));
        return retain(torch.compile(source)).get_function(retain(new QualifiedName("f")))
            .apply(buildStack(operands.subList(2, 4)));
    }

    static Scalar createUnsignedScalar(long bits) throws Throwable {
        TensorOptions options = new TensorOptions((torch.ScalarType) Renderer.findEnumMember(torch.ScalarType.class, "uint64"));
        LongPointer word = retain(new LongPointer(new long[] {bits}));
        return retain(torch.from_blob(word, new long[] {1}, retain(options))).item();
    }

    static Object createMemo() throws Exception {
        try {
            return Class.forName(Cases.PACKAGE + "HashIdentityIValueMap").getConstructor().newInstance();
        } catch (ClassNotFoundException older) {
            return Class.forName(Cases.PACKAGE + "HashAliasedIValueMap").getConstructor().newInstance();
        }
    }

    /** The presets 2.1.2 cannot create a class, so it is loaded from a file and its placeholder attribute is removed. */
    static ClassType loadEmptyClass(String name) {
        CompilationUnit unit = retain(retain(loadModel("blanks.pt").type()).compilation_unit());
        ClassType blank = retain(unit.get_class(retain(new QualifiedName(name))));
        blank.unsafeRemoveAttribute("placeholder");
        return blank;
    }

    static Function defineMethod(ClassType owner, String source) {
        FunctionVector defined = retain(owner.compilation_unit()).define(
            toQualifiedName(owner.str().getString() + ".at" + Cases.retained.size()),
            source + "\n", retain(torch.nativeResolver()), retain(new SimpleSelf(owner)));
        return retain(defined).get(0);
    }

    static Function defineDetachedMethod(ClassType owner, String source) {
        Function function = defineMethod(owner, source);
        owner.unsafeRemoveMethod(function.name());
        return function;
    }

    static SymbolicShapeMeta createShapeMeta(Object sizes, Object strides) throws Throwable {
        SymbolicShapeMeta meta = new SymbolicShapeMeta();
        meta.sizes_((SymDimVector) convertOperand(sizes, SymDimVector.class));
        meta.strides_((SymDimVector) convertOperand(strides, SymDimVector.class));
        return meta;
    }

    static JitModule getSamples() {
        if (samples == null) samples = loadModel("samples.pt");
        return samples;
    }

    static JitModule loadModel(String file) {
        return retain(torch.load(toBytePointer(models.resolve(file).toString().getBytes(UTF_8))));
    }

    static IValueVector buildStack(List<Object> items) {
        IValueVector stack = retain(new IValueVector());
        for (Object item : items) stack.push_back(toIValue(item));
        return stack;
    }

    static Type.TypePtr parseType(String annotation) {
        return retain(retain(new ScriptTypeParser()).parseType(annotation));
    }

    static QualifiedNameOptional toQualifiedName(String name) {
        return retain(new QualifiedNameOptional(retain(new QualifiedName(name))));
    }

    static BytePointer toBytePointer(byte[] data) {
        return retain(new BytePointer(Arrays.copyOf(data, data.length + 1)).limit(data.length));
    }

    static String decodeText(Object bytes) {
        return new String((byte[]) bytes, UTF_8);
    }

    static <T> T retain(T object) {
        return Cases.retain(object);
    }
}
