"""Two small models, written as serialized TorchScript so that every version of the presets loads them."""

import pickle
import zipfile

_MODULE = "  __parameters__ = []\n  __buffers__ = []\n"
# Java's executor would fold constant tensors into one that every call returns, and ours would not.
_ONE = "torch.randint(1, 2, [1], dtype=4)"
# The return expression of each sample method.
SAMPLES = {
    "tensor": f"torch.reshape(torch.mul(torch.arange(6.), {_ONE}), [2, 3])",
    "one": _ONE,
    "quantized": "torch.quantize_per_tensor(torch.arange(3.), 0.5, 0, 13)",
    "views": "torch.unbind(torch.rand([2, 0]))",
    "tensors": f"[torch.mul(torch.ones([2]), {_ONE}), torch.mul(torch.zeros([1]), {_ONE})]",
    "optional_tensors": "annotate(List[Optional[Tensor]], [torch.ones([1]), None])",
    "device": 'torch.device("cuda:1")',
    "named_tuple": "__torch__.Span(2, 5)",
    "enum": "__torch__.Color.GREEN",
    "object": "__torch__.Point.__new__(__torch__.Point)",
    "module": "self",
    "future": "fork(__torch__.double, 3)",
    "awaited": "ops.prim.awaitable_nowait(8)",
}
_SAMPLES = f"""
class Color(Enum):
  RED = 1
  GREEN = 2
class Span(NamedTuple):
  start : int
  end : int
class Point:
  x : Optional[int]
def double(n: int) -> int:
  return torch.mul(n, 2)
class Root(Module):
{_MODULE}  LIMIT : Final[int] = 3
""" + "".join(f"  def {name}(self: __torch__.Root):\n    return {code}\n" for name, code in SAMPLES.items())

_BLANKS = f"""
class Plain:
  placeholder : int
class Layer(Module):
{_MODULE}  placeholder : int
class Root(Module):
{_MODULE}  def reference_types(self: __torch__.Root, plain: __torch__.Plain, layer: __torch__.Layer) -> int:
    return 0
"""


def write_models(directory):
    for name, source in {"samples": _SAMPLES, "blanks": _BLANKS}.items():
        with zipfile.ZipFile(directory / f"{name}.pt", "w") as model:
            model.writestr("model/version", "10\n")
            model.writestr("model/code/__torch__.py", source.lstrip())
            model.writestr("model/constants.pkl", pickle.dumps((), 2))
            # An instance of Root with no attributes.
            model.writestr("model/data.pkl", b"\x80\x02c__torch__\nRoot\n)\x81}b.")
    return directory
