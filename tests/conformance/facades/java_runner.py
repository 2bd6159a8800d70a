"""Execution of steps in a standalone Java process."""

import struct
import subprocess
from functools import cache
from pathlib import Path

from bridge.conformance.java_program import compile_java
from bridge.runtime import jar_manifest
from bridge.schema import api_mapping
from tests.conformance.facades.case_model import Call, Fixture, Variable

OLD_PRESETS = "2.1.2-1.5.10"


def _compile_program(presets):
    return compile_java([Path(__file__).with_name("java")], presets)


@cache
def list_java_members(presets):
    """Return the signatures of the public members of each core class in `presets`."""
    output = subprocess.check_output(
        _compile_program(presets).build_command("Members", *api_mapping.RECEIVERS), text=True
    )
    members = {owner: set() for owner in api_mapping.RECEIVERS}
    for line in output.splitlines():
        owner, _, signature = line.partition(" ")
        members[owner].add(signature)
    return members


def run_in_java(steps, presets, directory):
    """Return the outcome of each of `steps` on `presets`, and the standard output of the process."""
    steps_path, outcomes_path = directory / f"steps-{presets}.txt", directory / f"outcomes-{presets}.txt"
    steps_path.write_text(
        "".join(f"{step.variable} {_serialize_expression(step.expression, presets)}\n" for step in steps)
    )
    command = _compile_program(presets).build_command(
        "Cases", steps_path, outcomes_path, directory, options=["-XX:TieredStopAtLevel=1"]
    )
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace")
    lines = outcomes_path.read_text().splitlines() if outcomes_path.exists() else []
    stopped_at = steps[min(len(lines), len(steps) - 1)]
    assert process.returncode == 0, (
        f"Java stopped at {stopped_at}\n{process.stdout[-2000:]}\n{process.stderr[-4000:]}"
    )
    return lines, process.stdout


def _serialize_expression(expression, presets):
    match expression:
        case Variable(name):
            return f"variable {name}"
        case Call(owner, member, operands):
            return _serialize_expression(
                Fixture("call", (owner, get_versioned_signature(presets, owner, member), *operands)), presets
            )
        case Fixture(kind, operands):
            return " ".join(
                [kind, str(len(operands)), *(_serialize_expression(item, presets) for item in operands)]
            )
        case None:
            return "none -"
        case bool():
            return f"bool {expression:d}"
        case int():
            return f"int {expression}"
        case float():
            return f"float {struct.pack('>d', expression).hex()}"
        case complex():
            return _serialize_expression(Fixture("complex", (expression.real, expression.imag)), presets)
        case str():
            return f"text x{expression.encode(errors='surrogateescape').hex()}"
        case list():
            return _serialize_expression(Fixture("sequence", tuple(expression)), presets)
    raise TypeError(expression)


def get_versioned_signature(presets, owner, member):
    # The old setter of `numel` has a successor, but the two are not equivalent.
    old_signatures = {
        new: old for old, new in api_mapping.load_renamed_signatures(owner).items() if old != "numel_(SymInt)"
    }
    return (
        member.signature
        if presets == jar_manifest.PRESETS
        else old_signatures.get(member.signature, member.signature)
    )
