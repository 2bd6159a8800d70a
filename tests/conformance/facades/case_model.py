"""Conformance cases as data. A case is a list of steps, and a step binds an expression to a variable.

An expression is a literal, a `Variable`, a `Call` of a mapped Java member, or a `Fixture` that each runner
constructs itself. The result of a step is compared unless its variable starts with an underscore.
"""

from functools import cache
from typing import NamedTuple

from bridge.schema import api_mapping


class Variable(NamedTuple):
    name: str


class Call(NamedTuple):
    owner: str
    member: api_mapping.MappedMember
    operands: tuple
    """The receiver, if there is one, and then the arguments."""


class Fixture(NamedTuple):
    kind: str
    operands: tuple


class Step(NamedTuple):
    case: str
    variable: str
    expression: object


def create_fixture(kind, *operands):
    return Fixture(kind, operands)


@cache
def get_mapped_members(owner):
    return {member.signature: member for member in api_mapping.load_members(owner) if member.python}


def create_call(owner, signature, *operands):
    return Call(owner, get_mapped_members(owner)[signature], operands)


def list_query_signatures(owner):
    """Return the signatures of the instance methods of `owner` that have no parameters."""
    return [
        signature
        for signature, member in get_mapped_members(owner).items()
        if not member.parameters and not member.is_static and member.name != owner
    ]


class Case:
    """A builder for the steps of one case. Calling it adds a call to a member of the class `owner`."""

    def __init__(self, owner, name):
        self.owner, self.name, self.steps = owner, f"{owner}: {name}", []

    def bind_expression(self, expression, *, compared=True):
        variable = f"{'v' if compared else '_'}{len(self.steps)}"
        self.steps.append(Step(self.name, variable, expression))
        return Variable(variable)

    def bind_uncompared(self, expression):
        return self.bind_expression(expression, compared=False)

    def __call__(self, signature, *operands):
        return self.bind_expression(create_call(self.owner, signature, *operands))


def iter_calls(expression):
    if isinstance(expression, Call):
        yield expression
    if isinstance(expression, Call | Fixture):
        for operand in expression.operands:
            yield from iter_calls(operand)
