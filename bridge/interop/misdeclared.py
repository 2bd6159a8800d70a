"""C++ types that the presets declare as a Java class with another layout. Using one corrupts memory."""

from bridge.interop.reflection import JavaType, Member

# The end of the C++ type's name, and the simple name of the Java class.
_MISDECLARED_TYPES = (
    ("c10::MempoolId_t", "T_TypePtrLong_T"),
    ("c10::MempoolId_t", "DeviceAssertionsDataVectorCUDAKernelLaunchInfoVectorPair"),
    ("std::optional<std::pair<c10::TypePtr,int32_t> >", "T_TypePtrLong_TOptional"),
    ("std::optional<torch::jit::InlinedCallStackPtr>", "InlinedCallStackOptional"),
    ("std::optional<torch::jit::ScopePtr>", "ScopeOptional"),
    ("at::NameVector", "SymDimVector"),
    ("torch::jit::TreeList", "SymDimVector"),
    ("torch::autograd::MetadataShape", "Nonlinearity"),
    ("torch::data::TensorExample", "Example"),
    ("torch::data::TensorExample>::ExampleType", "Example"),
    ("torch::dynamo::autograd::packed_tensoroptions_t", "LongVector"),
    ("torch::inductor::TensorConstantMap", "SizeTStringMap"),
    ("torch::jit::InlinedCallStackEntry", "LongVector"),
)


def is_misdeclared(java_type: JavaType) -> bool:
    cpp_name = java_type.cast.rstrip("*&")
    return bool(cpp_name) and any(
        cpp_name.endswith(suffix) and java_type.simple_name == name for suffix, name in _MISDECLARED_TYPES
    )


def describe_misdeclaration(member: Member) -> str:
    """Return why `member` cannot be called with every argument, or "" if its types are declared correctly."""
    for java_type in (member.result, *member.parameters):
        if is_misdeclared(java_type):
            alternative = "; use get_batch([index])" if java_type.simple_name == "Example" else ""
            return (
                f"the presets declare {java_type.cast.rstrip('*&')} as {java_type.simple_name}, "
                f"which has a different memory layout{alternative}"
            )
    return ""
