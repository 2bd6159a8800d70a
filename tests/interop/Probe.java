package probe;

import java.io.IOException;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import java.util.function.Function;
import org.bytedeco.pytorch.*;

class Hidden<T> {
    public static final int COUNT = 3;
    public T content;

    public static int getInheritedValue() { return 1; }
}

/** Sample user code. Each overload returns the name of its parameter type. */
public class Probe extends Hidden<Float> implements AutoCloseable {
    public enum Speed { SLOW, FAST }

    public static class Counts extends ArrayList<Integer> {
        public int sumValues() { return stream().mapToInt(count -> count).sum(); }
    }

    public static class Labels extends HashMap<Integer, Float> {}

    public static final long LIMIT = 1L << 40;
    public static final Queue<String> QUEUE = new ArrayDeque<>();
    public static int closeCount = 0;
    public float scale = 1;
    public Object stored;

    public static String selectOverload(boolean x) { return "boolean"; }
    public static String selectOverload(int x) { return "int"; }
    public static String selectOverload(long x) { return "long"; }
    public static String selectOverload(float x) { return "float"; }
    public static String selectOverload(double x) { return "double"; }
    public static String selectOverload(String x) { return "String"; }
    public static String selectOverload(byte[] x) { return "byte[]"; }
    public static String selectOverload(long[] x) { return "long[]"; }
    public static String selectOverload(List<Long> x) { return "List"; }
    public static String selectOverload(Set<Long> x) { return "Set"; }
    public static String selectOverload(Map<String, Long> x) { return "Map"; }
    public static String selectOverload(Tensor x) { return "Tensor"; }
    public static String selectOverload(IValue x) { return "IValue"; }
    public static String selectOverload(org.bytedeco.pytorch.Module x) { return "Module"; }
    public static String selectOverload(LinearImpl x) { return "LinearImpl"; }
    public static String selectOverload(org.bytedeco.javacpp.Pointer x) { return "Pointer"; }
    public static String selectOverload(Object x) { return "Object"; }

    public static int echoInt(int x) { return x; }
    public static float echoFloat(float x) { return x; }
    public static char echoChar(char x) { return x; }
    public static String echoString(String x) { return x; }
    public static int[] echoInts(int[] x) { return x; }
    public static float[][] echoMatrix(float[][] x) { return x; }
    public static String[] echoStrings(String... x) { return x; }
    public static Object echoObject(Object x) { return x; }
    public static Optional<Integer> incrementOptional(Optional<Integer> x) { return x.map(n -> n + 1); }
    public static Speed getNextSpeed(Speed x) { return Speed.values()[x.ordinal() + 1]; }
    public static String getFileName(Path x) { return x.getFileName().toString(); }
    public static long countElements(Tensor[] x) { return Arrays.stream(x).mapToLong(Tensor::numel).sum(); }
    public static long countUnmasked(Tensor x, Tensor mask) { return mask == null ? x.numel() : -1; }
    public static long getTupleSize(Tuple x) { return x.size(); }
    public static TensorVector unbindRows(Tensor x) { return x.unbind(); }
    public static Tensor doubleTensor(Tensor x) { return x.add(x); }
    public static Tensor multiplyMatrices(Tensor a, Tensor b) { return a.matmul(b); }
    public static void closeTensor(Tensor x) { x.close(); }
    public static void throwIoException() throws IOException { throw new IOException("disk full"); }
    public static void throwRuntimeException() { throw new RuntimeException("index 3 out of range"); }
    public static Iterator<String> iterateLetters() { return List.of("a", "b").iterator(); }
    public static Function<Long, Long> createAdder(long n) { return x -> x + n; }
    public static Map<List<Integer>, Set<String>> createIndex() { return Map.of(List.of(1, 2), Set.of("a")); }
    public static long applyTwice(Function<Long, Long> f) { return f.apply(f.apply(1L)); }
    public static String selectInterface(Runnable job) { return "Runnable"; }
    public static String selectInterface(Comparator<?> order) { return "Comparator"; }
    public static String selectInterface(Collection<?> items) { return "Collection"; }
    public static String selectInterface(Object other) { return "Object"; }
    public static Queue<String> getQueue() { return QUEUE; }
    public static Set<Object> createMixedSet() { return Set.of(1, 1L); }
    public static void awaitLatch(CountDownLatch entered, CountDownLatch release) throws InterruptedException {
        entered.countDown();
        release.await();
    }

    public static float sumValues(Map<String, List<Float>> x) {
        return x.values().stream().flatMap(List::stream).reduce(0f, Float::sum);
    }

    public static List<Object> createCyclicList() {
        List<Object> list = new ArrayList<>();
        list.add(list);
        return list;
    }

    public int getHTTPCode() { return 200; }
    public void storeObject(Object x) { stored = x; }
    public void storeView(LongArrayRef x) { stored = x; }
    public void storeValue(IValue x) { stored = x; }
    public Tensor getStoredTensor() throws IOException {
        if (stored == null) {
            throw new IOException("no tensor is stored");
        }
        return (Tensor) stored;
    }

    public void storeModule(JitModule x) { stored = x; }
    public void trainModule() { ((JitModule) stored).train(true); }
    public Object getStored() { return stored; }
    public float getDoubledContent() { return 2 * content; }
    public int close(int code) { return code; }
    @Override public void close() { closeCount++; }
}
