"""The code and extra files of a TorchScript archive."""

import re
from collections import Counter
from collections.abc import Iterable

from bridge.errors import LimitError
from bridge.formats.archive import Archive
from bridge.formats.files import FilePath
from bridge.formats.flatbuffer import Flatbuffer
from bridge.formats.identify import FileKind, identify_file
from bridge.formats.limits import MAX_CODE_BYTES

# The extra file in which a translated export names the arguments that it writes to.
WRITES_FILE = "torchbridge/writes.json"
CUSTOM_USES_FILE = "torchbridge/custom_uses.json"
# The words that libtorch's lexer never reads as identifiers.
KEYWORDS = (
    "False|None|True|NoneType|Ellipsis|and|as|assert|break|class|continue|def|del|elif|else|for"
    "|global|if|import|in|is|not|or|pass|raise|return|while|with"
)
STRING_LITERAL = r'"(?:[^"\\\n]|\\.)*+"?'
# Strings are matched so that their content is skipped.
_CALL = re.compile(rf"{STRING_LITERAL}|(?<![\w.])(?:torch|ops\.(\w+))\.(\w+)\(")
# The submodule in which an optimized model keeps its packed weights.
PACKED_WEIGHTS = "_packed_weights"


def read_extra_files(path: FilePath) -> dict[str, bytes]:
    """Return the extra files of the TorchScript model or export at `path`."""
    if identify_file(path) is FileKind.FLATBUFFER:
        return Flatbuffer(path).read_extra_files()
    with Archive(path) as archive:
        return read_archive_extra_files(archive)


def read_archive_extra_files(archive: Archive) -> dict[str, bytes]:
    return {name.removeprefix("extra/"): archive.read(name) for name in archive.list_records("extra/")}


def read_operator_names(path: FilePath) -> list[str]:
    """Return the sorted qualified names, such as `aten::add`, of the operators that `path` calls."""
    if identify_file(path) is FileKind.FLATBUFFER:
        return sorted(count_operators(Flatbuffer(path).read_sources().values()))
    with Archive(path) as archive:
        return sorted(count_operators(read_sources(archive).values()))


def read_sources(archive: Archive) -> dict[str, str]:
    names = archive.list_records("code/", ".py")
    if (size := sum(map(archive.get_size, names))) > MAX_CODE_BYTES:
        raise LimitError(
            f"{archive.path} has {size:,} bytes of code; the limit is {MAX_CODE_BYTES >> 20} MiB"
        )
    return {name: archive.read_text(name) for name in names}


def count_operators(sources: Iterable[str]) -> Counter[str]:
    return Counter(
        f"{namespace or 'aten'}::{name}"
        for source in sources
        for namespace, name in map(re.Match.groups, _CALL.finditer(source))
        if name
    )
