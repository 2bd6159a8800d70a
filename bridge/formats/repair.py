"""In-place repair of a TorchScript file written by libtorch. Tensor records are neither read nor moved."""

import contextlib
import pickletools
import re
import zipfile
from pathlib import Path

from bridge.formats.escapes import decode_literal
from bridge.formats.source_writer import quote
from bridge.formats.torchscript import KEYWORDS

_KEYWORD = f"({KEYWORDS})".encode()
# libtorch prints each declaration and each read of an attribute on a line of its own.
_KEYWORD_DECLARATION = re.compile(rb"^  %s : " % _KEYWORD, re.MULTILINE)
_KEYWORD_READ = re.compile(rb"^( +\w+ = )(\w+)\.%s$" % _KEYWORD, re.MULTILINE)
_ESCAPED_READ = re.compile(rb'^( +\w+ = getattr\(\w+, )"(.*\\.*)"\)$', re.MULTILINE)
_PACKED_WEIGHTS_CLASS = b"c__torch__.torchbridge\nPackedWeights\n"


def repair_archive(path: Path) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        for entry in list(archive.infolist()):
            name = entry.filename.partition("/")[2]
            if name.startswith("code/") and name.endswith(".py"):
                repair = _quote_attribute_names
            elif name == "data.pkl":
                repair = _drop_unused_memo_entries
            else:
                continue
            content = archive.read(entry)
            if (repaired := repair(content)) != content:
                # zipfile cannot delete. The old content stays in the file, but not in its directory.
                archive.filelist.remove(archive.NameToInfo.pop(entry.filename))
                archive.writestr(zipfile.ZipInfo(entry.filename), repaired, entry.compress_type)


def _quote_attribute_names(content: bytes) -> bytes:
    """Quote keywords that libtorch printed as identifiers, and fix its invalid non-ASCII escapes."""
    content = _KEYWORD_DECLARATION.sub(rb'  __annotations__["\1"] = ', content)
    content = _KEYWORD_READ.sub(rb'\1getattr(\2, "\3")', content)
    return _ESCAPED_READ.sub(_requote_name, content)


def _requote_name(read: re.Match[bytes]) -> bytes:
    return b"%s%s)" % (read[1], quote(decode_literal(read[2])).encode())


def _drop_unused_memo_entries(content: bytes) -> bytes:
    """Remove unused memo entries, which would keep all unpacked weights alive until packing ends."""
    if _PACKED_WEIGHTS_CLASS in content:
        with contextlib.suppress(UnicodeDecodeError):  # A TorchScript string may hold any bytes.
            return pickletools.optimize(content)
    return content
