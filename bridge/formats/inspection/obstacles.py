"""Detection of source constructs that prevent a model from running on the presets."""

import re
from collections.abc import Iterable, Iterator, Mapping

from bridge.formats import operators
from bridge.formats.inspection.report import Obstacle
from bridge.formats.inspection.syntax import find_compile_errors
from bridge.formats.torchscript import STRING_LITERAL, count_operators

# libtorch registers classes in these that no operator mentions.
_BUILTIN_NAMESPACES = ("profiling", "c10d")
_OBSTACLE_PATTERN = re.compile(
    r'torch\.device\("(?P<device>(?!cpu|meta)[^"\n]*)"\)'
    r"|(?<![\w.])torch\.(?P<moved>cuda)\("
    r"|__torch__\.torch\.classes\.(?P<class>(?P<namespace>\w+)\.\w+)"
    r"|__torch__\.torch\.functional\.(?P<stft>stft)\([^()]*, None, \)"  # The last is return_complex.
    r"|(?<![\w.])ops\.prim\.(?P<mkldnn>ConstantMKLDNNTensor)\("
    rf"|{STRING_LITERAL}"
)
_LIBRARY_HINT = "Load the library that provides it with bridge.load_library()"


def find_missing_operators(names: Iterable[str], sources: Mapping[str, str]) -> Iterator[Obstacle]:
    missing = [name for name in names if not operators.has_operator(name)]
    locations: dict[str, str] = {}
    for file, source in sources.items() if missing else ():
        for number, line in _enumerate_lines(source):
            for name in count_operators([line]):
                locations.setdefault(name, f"{file}:{number}")
    for name in missing:
        hint = "Save the model with an older torch" if operators.is_builtin_namespace(name) else _LIBRARY_HINT
        message = f"It requires the operator {name}, which {operators.LIBTORCH} lacks. {hint}."
        yield Obstacle("operator", message, locations.get(name))


def find_source_obstacles(sources: Mapping[str, str]) -> list[Obstacle]:
    """Return each distinct obstacle in `sources`, located at its first occurrence."""
    obstacles: dict[str, Obstacle] = {}
    for file, source in sources.items():
        for number, line in _enumerate_lines(source):
            if not any(word in line for word in ("device(", "cuda(", "classes.", "stft(", "MKLDNN")):
                continue
            for kind, message in filter(None, map(_describe_match, _OBSTACLE_PATTERN.finditer(line))):
                obstacles.setdefault(message, Obstacle(kind, message, f"{file}:{number}"))
        number, previous_offset = 1, 0
        for kind, message, offset in find_compile_errors(source):
            if message not in obstacles:
                number += source.count("\n", previous_offset, offset)
                obstacles[message], previous_offset = Obstacle(kind, message, f"{file}:{number}"), offset
    return list(obstacles.values())


def _enumerate_lines(source: str) -> Iterator[tuple[int, str]]:
    """Iterate lazily over (line number, line). A list would take more memory than `source`."""
    return enumerate((line[0] for line in re.finditer("(?m)^.*", source)), 1)


def format_device_message(subject: str, device: str) -> str:
    return (
        f"{subject} refers to the device {device}, which the CPU runtime cannot use. "
        "Move the model to the CPU and trace or script it again."
    )


def _describe_match(match: re.Match[str]) -> tuple[str, str] | None:
    if device := match["device"] or match["moved"]:
        return "device", format_device_message("The code", device)
    if match["class"] and not (
        match["namespace"] in _BUILTIN_NAMESPACES or operators.has_class(match["class"])
    ):
        return (
            "class",
            f"It requires the C++ class {match['class']}, which {operators.LIBTORCH} lacks. {_LIBRARY_HINT}.",
        )
    if match["mkldnn"]:
        return "operator", (
            "It was saved after torch.jit.optimize_for_inference, whose oneDNN weights are not in the file. "
            "Save the model before that step, and use optimize() instead."
        )
    if match["stft"]:
        return "operator", (
            "It calls aten::stft without return_complex, which fails on real input since torch 2.0. "
            "Script the model again with a newer torch."
        )
    return None
