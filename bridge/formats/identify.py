"""Detection of a file's format from its content. The file name is ignored."""

import os
import re
import zipfile
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import IO

from bridge.errors import LimitError, ModelFileError
from bridge.formats.archive import Archive, iterate_archives
from bridge.formats.files import FilePath, open_file, report_parse_errors
from bridge.formats.pickles import Instance
from bridge.formats.zips import END_SIGNATURE, LOCAL_SIGNATURE, find_directory, split_archives


class FileKind(Enum):
    TORCHSCRIPT = "a TorchScript model"
    FLATBUFFER = "a TorchScript model in the mobile flatbuffer format"
    EXPORT = "a torch.export program"
    CHECKPOINT = "a torch.save checkpoint"
    PICKLED_MODEL = "a Python model pickled by torch.save"
    LEGACY_SAVE = "a torch.save file in the format from before torch 1.6"
    LEGACY_TAR = "a torch.save file in the tar format of the first torch releases"
    CHECKPOINT_SHARD = "a sequence of torch.save archives, such as a torch.distributed.checkpoint shard"
    SAFETENSORS = "a safetensors file"
    LEGACY_TORCHSCRIPT = "a TorchScript model in the format from before torch 1.3"
    LEGACY_EXPORT = "a torch.export program from before torch 2.8"
    AOT_INDUCTOR = "an AOTInductor package"
    TORCH_PACKAGE = "a torch.package archive"
    EXECUTORCH = "an ExecuTorch program"
    ONNX = "an ONNX model"
    GGUF = "a GGUF model"
    HDF5 = "an HDF5 file"
    NUMPY = "a NumPy array file"
    PICKLE = "a Python pickle"
    ZIPPED_MODEL = "a zip file that contains a model"
    CONCATENATED_ZIPS = "a concatenation of several zip files"
    PREFIXED_ZIP = "a zip file whose start is damaged or preceded by other data"
    ZIP = "a zip file with no model in it"
    COMPRESSED = "a compressed file or tar archive"
    LFS_POINTER = "a Git LFS pointer"
    HTML = "a web page"
    JSON = "JSON text"
    DIRECTORY = "a directory"
    EMPTY = "an empty file"
    TRUNCATED = "a truncated or damaged file"
    UNKNOWN = "a file of unknown format"


MODEL_KINDS = frozenset({FileKind.TORCHSCRIPT, FileKind.FLATBUFFER, FileKind.EXPORT})
ARCHIVE_VERSION = "0"  # Of the .pt2 container.
LEGACY_TAR_MEMBERS = frozenset({"pickle", "tensors", "storages"})

_EXPORT_HINT = "save it with torch.export.save or torch.jit.save"
_WEIGHTS_HINT = (
    f"It contains weights but no code. Build the model in Python and {_EXPORT_HINT}, "
    "or pass this file to load_weights() of a loaded model."
)
_HINTS = {
    FileKind.CHECKPOINT: _WEIGHTS_HINT,
    FileKind.SAFETENSORS: _WEIGHTS_HINT,
    FileKind.LEGACY_SAVE: _WEIGHTS_HINT,
    FileKind.LEGACY_TAR: _WEIGHTS_HINT,
    FileKind.CHECKPOINT_SHARD: (
        "A shard's tensor names are in the .metadata file in the same directory. Merge the checkpoint with "
        "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch DIRECTORY FILE`."
    ),
    FileKind.CONCATENATED_ZIPS: "Save or download each model to a file of its own.",
    FileKind.PREFIXED_ZIP: "Download or save it again.",
    FileKind.PICKLED_MODEL: f"It requires its Python classes. Load it in Python and {_EXPORT_HINT}.",
    FileKind.LEGACY_TORCHSCRIPT: "libtorch no longer reads it. Script or export the model again.",
    FileKind.LEGACY_EXPORT: "Export the model again with torch 2.8 or newer.",
    FileKind.AOT_INDUCTOR: "It contains machine code and no graph. Save the program with torch.export.save.",
    FileKind.TORCH_PACKAGE: f"It requires Python. Load the model with torch.package and {_EXPORT_HINT}.",
    FileKind.EXECUTORCH: "Run it with ExecuTorch, or save the exported program with torch.export.save.",
    FileKind.ONNX: f"Use ONNX Runtime, or load the original PyTorch model and {_EXPORT_HINT}.",
    FileKind.GGUF: f"Use llama.cpp, or load the original PyTorch model and {_EXPORT_HINT}.",
    FileKind.HDF5: "If it is a Keras model, run it with Keras.",
    FileKind.NUMPY: "It can be a model's input. Pass the model file instead.",
    FileKind.PICKLE: f"It requires Python. If it contains a PyTorch model, load it there and {_EXPORT_HINT}.",
    FileKind.ZIPPED_MODEL: "Unzip it and pass the model file.",
    FileKind.ZIP: "Pass a file written by torch.export.save or torch.jit.save.",
    FileKind.COMPRESSED: "Unpack it and pass the model file.",
    FileKind.LFS_POINTER: "Run `git lfs pull` to fetch the referenced file.",
    FileKind.HTML: "A download saved the page instead of the file. Use the raw link, and log in if required.",
    FileKind.JSON: "It may be a model's configuration or a server's error. Pass the model file instead.",
    FileKind.DIRECTORY: "Pass the model file itself.",
    FileKind.EMPTY: "Download or save it again.",
    FileKind.TRUNCATED: "Download or save it again.",
    FileKind.UNKNOWN: "Pass a file written by torch.export.save or torch.jit.save.",
}
_SIGNATURES = {
    FileKind.EMPTY: rb"\Z",
    FileKind.FLATBUFFER: rb"....PTMF",
    FileKind.EXECUTORCH: rb"....ET\d\d",
    FileKind.LEGACY_SAVE: rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    FileKind.SAFETENSORS: rb"....\0\0\0\0\{",
    FileKind.PICKLE: rb"\x80[\x02-\x05]",
    FileKind.GGUF: rb"GGUF",
    FileKind.HDF5: rb"\x89HDF",
    FileKind.NUMPY: rb"\x93NUMPY",
    FileKind.COMPRESSED: rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar",
    FileKind.LFS_POINTER: rb"(\xef\xbb\xbf)?version https://git-lfs",
    FileKind.HTML: rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]",
    FileKind.JSON: rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[)',
    # ONNX has no magic number. It starts with its IR version, then another field of ModelProto.
    FileKind.ONNX: rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
}
_MAGIC_NUMBERS = (LOCAL_SIGNATURE, b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")
_MODEL_SUFFIXES = (
    ".pt",
    ".pt2",
    ".pth",
    ".ptl",
    ".jit",
    ".ts",
    ".torchscript",
    ".safetensors",
    ".bin",
    ".onnx",
)


def identify_file(path: FilePath) -> FileKind:
    if os.path.isdir(path):  # noqa: PTH112  (Path("") would be the current directory)
        return FileKind.DIRECTORY
    with open_file(path) as file:
        head = file.read(512)
        if head.startswith((LOCAL_SIGNATURE, END_SIGNATURE)):
            return _identify_zip(file, path)
        if head and any(magic.startswith(head) for magic in _MAGIC_NUMBERS):
            return FileKind.TRUNCATED
        matches = (kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
        kind = next(matches, FileKind.UNKNOWN)
        if kind is FileKind.COMPRESSED and head.startswith(b"ustar", 257):
            return _identify_tar(file)
        if kind is FileKind.UNKNOWN:
            with suppress(zipfile.BadZipFile, LimitError):
                find_directory(file, path)
                return FileKind.PREFIXED_ZIP
        return kind


def read_tar_members(file: IO[bytes]) -> dict[str, range]:
    """Return the byte ranges of the first members of the tar `file`, up to the first invalid header."""
    import tarfile  # It is slow to import and seldom needed.

    members = {}
    file.seek(0)
    # tarfile trusts the sizes in extended headers, and follows them recursively.
    errors = tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError
    with suppress(*errors), tarfile.open(fileobj=file, mode="r:") as archive:
        for member in islice(archive, 8):
            members[member.name] = range(member.offset_data, member.offset_data + member.size)
    return members


def _identify_tar(file: IO[bytes]) -> FileKind:
    names = read_tar_members(file).keys()
    if not names:
        return FileKind.TRUNCATED
    # A truncated checkpoint has only some of its members.
    is_checkpoint = names <= LEGACY_TAR_MEMBERS | {"sys_info"} or names >= LEGACY_TAR_MEMBERS
    return FileKind.LEGACY_TAR if is_checkpoint else FileKind.COMPRESSED


def _identify_zip(file: IO[bytes], path: FilePath) -> FileKind:
    try:
        if len(split_archives(file, path)) > 1:
            is_shard = all(
                "data.pkl" in part and not part.list_records("code/") for part in iterate_archives(path)
            )
            return FileKind.CHECKPOINT_SHARD if is_shard else FileKind.CONCATENATED_ZIPS
        archive = Archive(path)
    except ModelFileError, zipfile.BadZipFile:
        return FileKind.TRUNCATED
    with archive, report_parse_errors(path):
        return _identify_archive(archive)


def require_model(path: FilePath) -> FileKind:
    """Return the kind of the model at `path`, or raise ModelFileError with a hint if it is not loadable."""
    kind = identify_file(path)
    if kind not in MODEL_KINDS:
        raise ModelFileError(f"{path} is {kind.value}, which torchbridge cannot run. {get_hint(path, kind)}")
    return kind


def get_hint(path: FilePath, kind: FileKind) -> str:
    """Return the hint for the file at `path`, whose `kind` is not loadable."""
    model_names: list[str] = []
    if kind is FileKind.ZIPPED_MODEL:
        with Archive(path) as archive:
            model_names = _list_model_entries(archive)
    elif kind is FileKind.DIRECTORY:
        model_names = sorted(
            file.name for file in Path(path).glob("*") if file.name.endswith(_MODEL_SUFFIXES)
        )
    listing = ", ".join(map(repr, islice(model_names, 5)))
    return _HINTS[kind] + (f" It contains {listing}." if model_names else "")


def _identify_archive(archive: Archive) -> FileKind:
    if "serialized_exported_program.json" in archive:
        return FileKind.LEGACY_EXPORT
    if "archive_format" in archive and archive.list_records("models/", ".json"):
        return FileKind.EXPORT
    if archive.list_records("data/aotinductor/") or archive.list_records("aotinductor/"):
        return FileKind.AOT_INDUCTOR
    if "archive_format" in archive and archive.read_marker("archive_version") not in (None, ARCHIVE_VERSION):
        return FileKind.EXPORT  # Its layout is unknown, and translation rejects it by its version.
    if ".data/extern_modules" in archive:
        return FileKind.TORCH_PACKAGE
    if archive.root and "data.pkl" in archive:
        if "constants.pkl" in archive or archive.list_records("code/", ".py"):
            return FileKind.TORCHSCRIPT
        return FileKind.PICKLED_MODEL if _has_python_module(archive) else FileKind.CHECKPOINT
    if "model.json" in archive and "version" in archive:
        return FileKind.LEGACY_TORCHSCRIPT
    if _list_model_entries(archive):
        return FileKind.ZIPPED_MODEL
    return FileKind.NUMPY if archive.list_records(suffix=".npy") else FileKind.ZIP


def _has_python_module(archive: Archive) -> bool:
    root = archive.unpickle("data.pkl")
    return isinstance(root, Instance) and root.is_python_module()


def _list_model_entries(archive: Archive) -> list[str]:
    names = (entry.filename for entry in archive.entries)
    return [name for name in names if name.endswith(_MODEL_SUFFIXES) and not name.startswith("__MACOSX/")]
