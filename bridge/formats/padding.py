"""Source padding, which keeps the load time and memory of generated TorchScript linear in its length.

For each variable that only one branch of an `if` defines, libtorch's compiler prepares an error message that
owns a copy of the whole source file. It skips that for a file of 512 KiB or more (`reportSourceLocation`).
A class constant makes a file that long, and every libtorch writes it out again when it saves the model.
"""

PADDING_CONSTANT = "_source_padding"
_LARGE_SOURCE_BYTES = 512 * 1024
# Loading holds about this many copies of the padding.
_PADDING_COPY_COUNT = 4


def get_source_padding(source_bytes: int, branch_variable_count: int) -> str:
    """Return the padding constant's value, or "" if copying the source costs less than padding it."""
    is_cheaper = source_bytes * branch_variable_count > _PADDING_COPY_COUNT * _LARGE_SOURCE_BYTES
    return " " * _LARGE_SOURCE_BYTES if is_cheaper else ""
