"""Trace published models for the benchmarks and tests. Run it with an interpreter that has torch:

    python scripts/make_models.py DIRECTORY [NAME]... [--no-onnx]

It needs transformers and timm too, and onnx for the ONNX copies. Each model writes NAME.pt, NAME.onnx and,
for each of its cases, NAME.CASE.npz with the inputs (in0, in1...) and eager torch's output (out).
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class ModelSpec:
    """A model that takes tensors by position and returns one tensor."""

    create_model: Callable[[], torch.nn.Module]
    make_inputs: Callable[..., Inputs]
    dynamic_axes: tuple[str, ...]
    """Names of the leading axes of every input, whose sizes the caller chooses."""
    example: tuple[int, ...]
    """Their sizes for tracing. None is 1, which a trace may take for a constant."""
    cases: tuple[tuple[int, ...], ...]

    def build(self) -> torch.nn.Module:
        torch.manual_seed(0)
        return self.create_model().float().eval()

    def create_inputs(self, sizes: tuple[int, ...]) -> Inputs:
        torch.manual_seed(1)
        return self.make_inputs(*sizes)

    def write_cases(self, model: torch.nn.Module, output_directory: Path, name: str) -> None:
        """Save each case's inputs with the result that `model` gives."""
        for sizes in self.cases:
            inputs = self.create_inputs(sizes)
            arrays = {f"in{index}": tensor.numpy() for index, tensor in enumerate(inputs)}
            np.savez(
                output_directory / f"{name}.{'x'.join(map(str, sizes))}.npz",
                **arrays,
                out=model(*inputs).numpy(),
            )


class TextModel(torch.nn.Module):
    def __init__(self, name: str, loader: str = "AutoModel") -> None:
        super().__init__()
        self.model = _load_pretrained(loader, name)
        self.model.config.use_cache = False

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class FirstResult(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class Tagger(torch.nn.Module):
    """Two bidirectional recurrent layers with seeded weights."""

    def __init__(self, kind: Callable[..., torch.nn.Module]) -> None:
        super().__init__()
        self.recurrent = kind(128, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(512, 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(x)[0])


def _load_pretrained(loader: str, name: str) -> torch.nn.Module:
    import transformers

    return getattr(transformers, loader).from_pretrained(name)


def _create_timm_model(name: str, pretrained: bool = True) -> torch.nn.Module:
    import timm

    return timm.create_model(name, pretrained=pretrained)


def _create_tokens(batch: int, length: int) -> Inputs:
    """Return token ids and their mask. Every row but the first ends in padding."""
    lengths = length - torch.arange(batch) * length // (2 * batch)
    mask = (torch.arange(length) < lengths[:, None]).long()
    return torch.randint(1000, 20000, (batch, length)) * mask, mask


def _build_text_spec(name: str, loader: str = "AutoModel") -> ModelSpec:
    return ModelSpec(
        lambda: TextModel(name, loader), _create_tokens, ("batch", "length"), (2, 12), ((1, 16), (8, 128))
    )


def _build_vision_spec(make: Callable[[], torch.nn.Module], *batches: int) -> ModelSpec:
    cases = tuple((batch,) for batch in batches)
    return ModelSpec(make, lambda batch: (torch.randn(batch, 3, 224, 224),), ("batch",), (2,), cases)


def _build_tagger_spec(kind: Callable[..., torch.nn.Module]) -> ModelSpec:
    def make_inputs(batch: int, length: int) -> Inputs:
        return (torch.randn(batch, length, 128),)

    return ModelSpec(lambda: Tagger(kind), make_inputs, ("batch", "length"), (2, 12), ((1, 32), (8, 128)))


MODELS = {
    "minilm": _build_text_spec("sentence-transformers/all-MiniLM-L6-v2"),
    "resnet18": _build_vision_spec(lambda: _create_timm_model("resnet18.a1_in1k"), 1, 8),
    "distilbert": _build_text_spec("distilbert/distilbert-base-uncased"),
    "distilgpt2": ModelSpec(
        lambda: TextModel("distilbert/distilgpt2", "AutoModelForCausalLM"),
        _create_tokens,
        ("batch", "length"),
        (2, 12),
        ((1, 16), (2, 128)),
    ),
    "resnet50": _build_vision_spec(lambda: _create_timm_model("resnet50.a1_in1k"), 1, 8),
    "vit": _build_vision_spec(
        lambda: FirstResult(
            _load_pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224")
        ),
        1,
    ),
    "whisper": ModelSpec(
        lambda: FirstResult(_load_pretrained("AutoModel", "openai/whisper-tiny").encoder),
        lambda batch: (torch.randn(batch, 80, 3000),),
        ("batch",),
        (2,),
        ((1,),),
    ),
    "lstm": _build_tagger_spec(torch.nn.LSTM),
    "gru": _build_tagger_spec(torch.nn.GRU),
    "t5": _build_text_spec("google-t5/t5-small", "T5EncoderModel"),
    "mobilenet": _build_vision_spec(lambda: _create_timm_model("mobilenetv3_large_100", pretrained=False), 1),
    "vgg": _build_vision_spec(lambda: _create_timm_model("vgg11_bn", pretrained=False).features, 1),
}


def write_model(name: str, output_directory: Path, onnx: bool) -> None:
    spec = MODELS[name]
    model, example = spec.build(), spec.create_inputs(spec.example)
    spec.write_cases(model, output_directory, name)
    torch.jit.trace(model, example, check_trace=False).save(str(output_directory / f"{name}.pt"))
    if onnx:
        names = [f"in{index}" for index in range(len(example))]
        axes = {input_name: dict(enumerate(spec.dynamic_axes)) for input_name in names}
        target = str(output_directory / f"{name}.onnx")
        torch.onnx.export(model, example, target, input_names=names, dynamic_axes=axes, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trace published models for the benchmarks and tests.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--no-onnx", action="store_true", help="write no ONNX copies")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    options.directory.mkdir(parents=True, exist_ok=True)
    # The cases, whose sizes differ from the example's, show whether a trace generalizes.
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    with torch.no_grad():
        for name in options.names or MODELS:
            write_model(name, options.directory, onnx=not options.no_onnx)
            print(options.directory / f"{name}.pt", flush=True)


if __name__ == "__main__":
    main()
