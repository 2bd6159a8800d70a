import java.lang.reflect.Executable;
import org.bytedeco.javacpp.Pointer;

/** Prints the public members of the named classes, except those that every JavaCPP pointer inherits. */
public class Members {
    public static void main(String[] names) throws Exception {
        for (String name : names) {
            Class<?> owner = Class.forName(Cases.PACKAGE + name, false, Members.class.getClassLoader());
            for (Executable member : Cases.listPublicMembers(owner)) {
                if (!member.isSynthetic() && !member.getDeclaringClass().isAssignableFrom(Pointer.class)) {
                    System.out.println(name + " " + Cases.formatSignature(member).replace("BytePointer", "String"));
                }
            }
        }
    }
}
