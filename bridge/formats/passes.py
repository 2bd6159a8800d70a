"""Operators for which the assumptions of libtorch's graph passes do not hold."""

DROPOUTS = ("aten::dropout", "aten::feature_dropout", "aten::alpha_dropout", "aten::feature_alpha_dropout")
_OTHER_VIEWS = """type_as atleast_1d atleast_2d atleast_3d _unsafe_view unsafe_chunk unsafe_split einsum
    meshgrid unsafe_split_with_sizes broadcast_tensors cartesian_prod sum_to_size to_dense conj_physical"""
# An output of these may share memory with their first tensor or tensor list, which their schemas omit.
UNDECLARED_VIEWS = (*DROPOUTS, *(f"aten::{name}" for name in _OTHER_VIEWS.split()))
# The peephole pass deletes these if their second operand is this int, although that promotes bool to int64.
IDENTITY_OPERANDS = {"aten::mul": 1, "aten::add": 0, "aten::sub": 0}
