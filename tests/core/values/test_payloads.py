import copy
import enum
import gc
import pickle

import numpy as np
import pytest

import bridge
from bridge import IValue
from bridge.core.codecs import factory
from tests.support import needs_torch, run_torch


def test_payload_facades_round_trip(samples):
    echo = bridge.compile("def echo(x: Any): return x").echo
    quantizer = bridge.Quantizer(samples.quantized())
    for payload in (
        *(bridge.Future("x"), bridge.Await(1), bridge.Generator(1), bridge.Stream(), quantizer),
        bridge.Storage(np.ones(2)),
    ):
        result = echo(payload)
        assert (type(result), result, hash(result)) == (type(payload), payload, hash(payload))
        assert IValue(payload).tag == type(payload).__name__
    assert (quantizer.qscheme, quantizer.dtype) == ("per_tensor_affine", "quint8")


def test_future_argument_is_type_checked():
    wait = bridge.compile("def wait(f: Future[List[int]]): return torch.wait(f)").wait
    assert wait(bridge.Future([], "List[int]")) == []
    with pytest.raises(TypeError, match=r"expected Future\[List\[int\]\]"):
        wait(bridge.Future([1.5]))


def test_results_of_forks_outlive_their_model(samples):
    future, awaited = samples.future(), samples.methods["awaited"].invoke()
    samples.close()
    assert (future.result(), future.done, str(future.type), awaited.to_await().result()) == (
        6,
        True,
        "Future[int]",
        8,
    )


@needs_torch
def test_awaits_and_seeds_match_torch(tmp_path):
    (tmp_path / "make.py").write_text(
        "import sys, torch\n"
        "def triple(x: int): return 3 * x\n"
        "class Lazy(torch.nn.Module):\n"
        "    def forward(self, x: int): return [torch.jit._awaitable(triple, x)]\n"
        "torch.jit.script(Lazy()).save(sys.argv[1] + '/lazy.pt')\n"
        "print(torch.randperm(9, generator=torch.Generator().manual_seed(2**64 - 1)).tolist())\n"
    )
    printed = run_torch(
        "import runpy, sys; runpy.run_path(sys.argv[1] + '/make.py', run_name='__main__')", tmp_path
    )
    generator = bridge.Generator(2**64 - 1)
    for candidate in (copy.deepcopy(generator), generator):
        assert str(bridge.ops.aten.randperm(9, generator=candidate).numpy().tolist()) == printed.strip()
    pending = bridge.load(tmp_path / "lazy.pt").methods["forward"].invoke(5)
    gc.collect()
    assert pending.value[0].result() == 15


def test_a_storage_outlives_its_tensor():
    with bridge.Tensor(np.arange(4, dtype=np.uint8)) as tensor:
        storage = bridge.Storage(tensor)
        assert storage == bridge.Storage(bridge.ops.aten.slice(tensor, 0, 2))
    assert (bytes(storage), storage.nbytes, storage.device) == (b"\0\1\2\3", 4, "cpu")


def test_enum_construction_from_python_and_from_models(samples):
    level = enum.Enum("Level", {"LOW": -1, "HIGH": 2**40})
    member = bridge.Enum(level.HIGH)
    assert (member.name, member.value, member.to_python()) == ("HIGH", 2**40, level.HIGH)
    assert pickle.loads(pickle.dumps(member)) == member
    green = samples.methods["enum"].invoke().to_enum()
    assert bridge.Enum("GREEN", green.type) == green
    assert green.type.members == {"RED": 1, "GREEN": 2}


def test_opaque_payloads_are_identified_and_passed_through():
    opaque = IValue.uninitialized().value
    assert (type(opaque), opaque.tag, IValue([opaque]).value[0].tag) == (
        bridge.Opaque,
        *["Uninitialized"] * 2,
    )

    weight = bridge.ops.aten.quantize_per_tensor(np.ones((2, 2), np.float32), 1.0, 0, "qint8")
    packed = IValue(bridge.ops.quantized.linear_prepack(weight))
    assert packed.is_custom_class
    assert "bias" in packed.type.methods
    with pytest.raises(ValueError, match=r"C\+\+ class"):
        packed.type.add_constant("K", 1)
    capsule = IValue._from_native(packed.raw.toObjectRef().getSlot(0), factory.ANY).to_capsule()
    assert IValue((capsule,)).value[0] == capsule
    assert IValue(capsule).is_capsule


def test_dimension_names():
    assert IValue(bridge.Dimname("N")).to_dimname() == bridge.Dimname("N")
    assert [bridge.Dimname("N").matches(bridge.Dimname(name)) for name in "N*C"] == [True, True, False]
    with pytest.raises(ValueError, match="invalid dimension name"):
        bridge.Dimname("1st")
