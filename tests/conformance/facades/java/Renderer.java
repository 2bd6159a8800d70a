import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigInteger;
import java.util.*;
import org.bytedeco.javacpp.*;
import org.bytedeco.pytorch.*;

/** Serializes any result as text, without loss of precision. */
class Renderer {
    /** Torch's names for the members of the presets' enums, where they differ from the lowercased name. */
    static final Map<String, String> NAMES = Map.ofEntries(
        Map.entry("Byte", "uint8"), Map.entry("Char", "int8"), Map.entry("Short", "int16"),
        Map.entry("Int", "int32"), Map.entry("Long", "int64"), Map.entry("Half", "float16"),
        Map.entry("Float", "float32"), Map.entry("Double", "float64"), Map.entry("ComplexHalf", "complex32"),
        Map.entry("ComplexFloat", "complex64"), Map.entry("ComplexDouble", "complex128"),
        Map.entry("Sparse", "sparse_coo"), Map.entry("SparseCsr", "sparse_csr"), Map.entry("Mkldnn", "_mkldnn"),
        Map.entry("SparseCsc", "sparse_csc"), Map.entry("SparseBsr", "sparse_bsr"),
        Map.entry("SparseBsc", "sparse_bsc"), Map.entry("Contiguous", "contiguous_format"),
        Map.entry("Preserve", "preserve_format"), Map.entry("ChannelsLast", "channels_last"),
        Map.entry("ChannelsLast3d", "channels_last_3d"), Map.entry("ClassType", "Class"));

    static String getTorchName(Object member) {
        String name = member.toString();
        return name == null ? "unknown" : NAMES.getOrDefault(name, name.toLowerCase(Locale.ROOT));
    }

    static Object findEnumMember(Class<?> kind, String name) throws Cases.MissingMemberException {
        for (Object member : kind.getEnumConstants()) if (getTorchName(member).equals(name)) return member;
        throw new Cases.MissingMemberException();
    }

    static BigInteger toUnsigned(long bits) {
        return new BigInteger(Long.toUnsignedString(bits));
    }

    static String renderResult(Object result) throws Throwable {
        if (result == null) return "None";
        if (result instanceof Boolean flag) return flag ? "True" : "False";
        if (result instanceof Double || result instanceof Float) {
            return "float:" + Long.toHexString(Double.doubleToLongBits(((Number) result).doubleValue()));
        }
        if (result instanceof Number) return result.toString();
        if (result instanceof byte[] text) return "text:" + HexFormat.of().formatHex(text);
        if (result instanceof Enum<?>) return renderResult(getTorchName(result).getBytes(UTF_8));
        if (result instanceof List<?> items) return joinItems("[", items, "]");
        if (result instanceof BytePointer text) return renderResult(text.getStringBytes());
        if (result instanceof IValue value) return renderPayload(value);
        if (result instanceof Scalar scalar) return renderPayload(Cases.retain(new IValue(scalar)));
        if (result instanceof Tensor tensor) return renderTensor(tensor);
        if (result instanceof Type.TypePtr type) return type.asBoolean() ? renderResult(type.get()) : "None";
        if (result instanceof Type type) return "type:" + type.annotation_str().getString().replace(" ", "");
        if (result instanceof Function function) return "function:" + function.name().getString();
        return renderByClassName(result, result.getClass().getSimpleName());
    }

    static String renderByClassName(Object result, String kind) throws Throwable {
        // The presets 2.1.2 wrap reference-counted results.
        if (kind.endsWith("Ptr")) return renderResult(invokeGetter(result, "get"));
        if (kind.endsWith("Optional")) {
            return (Boolean) invokeGetter(result, "has_value") ? renderResult(invokeGetter(result, "get")) : "None";
        }
        if (kind.endsWith("Complex")) return "complex" + joinItems("(", invokeGetters(result, "real", "imag"), ")");
        if (kind.matches("Half|BFloat16|Float8.*")) return renderResult(invokeGetter(result, "asFloat"));
        if (kind.endsWith("DimVector") || kind.endsWith("ArrayRef")) return renderResult(readItems(result, "at"));
        if (kind.endsWith("Vector") || kind.endsWith("List")) return renderResult(readItems(result, "get"));
        switch (kind) {
            case "SymInt": return renderResult(invokeGetter(result, "expect_int"));
            case "SymFloat": return renderResult(invokeGetter(result, "expect_float"));
            case "SymBool": return renderResult(invokeGetter(result, "expect_bool"));
            case "ConstantString": return renderString(invokeGetter(result, "string"));
            case "QualifiedName": return renderResult(invokeGetter(result, "qualifiedName"));
            case "Symbol": return "symbol:" + renderResult(invokeGetter(result, "toQualString"));
            case "Dimname": return "dimname:" + renderResult(invokeGetter(result, "symbol"));
            case "Device": return "device:" + renderResult(invokeGetter(result, "str"));
            case "Stream": return "stream" + renderResult(invokeGetters(result, "id", "device"));
            case "Storage": return "storage:" + renderResult(invokeGetter(result, "nbytes"));
            case "Generator": return "generator:" + renderResult(invokeGetter(result, "current_seed"));
            case "Quantizer": return "quantizer" + renderResult(invokeGetters(result, "qscheme", "scalar_type"));
            case "EnumHolder": return "enum" + renderResult(invokeGetters(result, "name", "value"));
            case "Future": invokeGetter(result, "_wait"); return "future:" + renderResult(invokeGetter(result, "value"));
            case "Await": return "await:" + renderResult(invokeGetter(result, "_wait"));
            case "Obj": return "object:" + renderResult(invokeGetter(result, "type"));
            case "Tuple": return joinItems("(", readItems(invokeGetter(result, "elements"), "at"), ")");
            case "GenericDict": return renderDict((GenericDict) result);
            case "HashAliasedIValues": return renderAliasedValues((HashAliasedIValues) result);
            case "ClassAttribute": return renderResult(invokeGetters(result, "getName", "getType"));
            case "Property": return renderResult(invokeGetters(result, "name", "getter", "setter"));
            case "CompilationUnit": return "unit";
            case "SymbolicShapeMeta":
                return "meta" + renderResult(invokeGetters(result, "sizes_", "strides_", "storage_offset_"));
            case "Pointer", "TensorImpl": return Long.toString(((Pointer) result).address());
            default: throw new IllegalArgumentException(kind);
        }
    }

    static String renderPayload(IValue value) throws Throwable {
        String tag = value.tagKind().getString();
        switch (tag) {
            case "None", "Uninitialized": return tag;
            case "UInt": return renderResult(toUnsigned((Long) invokeGetter(value, "toUInt")));
            case "String": return renderString(value.toStringRef());
            case "GenericList": return renderResult(invokeGetter(value, "toList"));
            case "Enum": return renderResult(invokeGetter(value, "toEnumHolder"));
            case "Object": return "object:" + renderResult(toJitObject(value).type());
            default: return renderResult(invokeGetter(value, "to" + tag));
        }
    }

    /** `toObject` returns an untyped Pointer in the presets 2.1.2. */
    static JitObject toJitObject(IValue value) throws Throwable {
        Object instance = invokeGetter(value, "toObject");
        return (JitObject) Cases.constructInstance(JitObject.class, instance.getClass(), instance);
    }

    static String renderTensor(Tensor tensor) throws Throwable {
        List<Object> shape = new ArrayList<>(), elements = new ArrayList<>();
        for (long i = 0; i < tensor.dim(); i++) shape.add(tensor.size(i));
        if (!tensor.is_meta()) {
            Tensor flat = (tensor.is_quantized() ? tensor.dequantize() : tensor).flatten();
            for (long i = 0; i < flat.numel(); i++) elements.add(Cases.retain(flat.select(0, i)).item());
        }
        return "tensor" + renderResult(List.of(tensor.scalar_type(), shape, elements));
    }

    static String renderDict(GenericDict dict) throws Throwable {
        List<Object> entries = new ArrayList<>();
        for (GenericDictIterator at = dict.begin(); entries.size() < dict.size(); at.increment()) {
            entries.add(List.of(at.access().key(), at.access().value()));
        }
        return joinItems("{", entries, "}");
    }

    static String renderAliasedValues(HashAliasedIValues values) throws Throwable {
        List<String> texts = new ArrayList<>();
        for (HashAliasedIValues.Iterator at = values.begin(); texts.size() < values.size(); at.increment()) {
            texts.add(renderResult(at.get()));
        }
        Collections.sort(texts);
        return "aliased" + texts;
    }

    static String renderString(Object text) throws Throwable {
        return renderResult(text == null ? new byte[0] : text);
    }

    static List<Object> readItems(Object container, String getter) throws Throwable {
        List<Object> items = new ArrayList<>();
        for (long i = 0; i < (Long) invokeGetter(container, "size"); i++) items.add(Cases.invokeMethod(container, getter, i));
        return items;
    }

    static String joinItems(String open, List<?> items, String close) throws Throwable {
        StringJoiner joined = new StringJoiner(", ", open, close);
        for (Object item : items) joined.add(renderResult(item));
        return joined.toString();
    }

    static List<Object> invokeGetters(Object receiver, String... getters) throws Throwable {
        List<Object> results = new ArrayList<>();
        for (String getter : getters) results.add(invokeGetter(receiver, getter));
        return results;
    }

    static Object invokeGetter(Object receiver, String getter) throws Throwable {
        return Cases.invokeMethod(receiver, getter);
    }
}
