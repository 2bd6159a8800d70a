"""Small scripts and models that the core's tests share."""

from functools import cache

import bridge
from tests.support import ROOT

# Made by scripts/make_sampler.py, where its source can be read.
SAMPLER = ROOT / "tests" / "models" / "sampler.pt"


@cache
def echo(annotation):
    return bridge.compile(f"def echo(value: {annotation}) -> {annotation}:\n    return value").echo


def compile_function(source):
    (only,) = bridge.compile(source).methods.values()
    return only
