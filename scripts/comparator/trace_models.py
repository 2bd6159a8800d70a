"""Trace published models in each float dtype, and record their outputs. Runs in the Python that has torch."""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from torch import Tensor, nn

TEXTS = ["The quick brown fox jumps over the lazy dog.", "How do I reset my password when it has expired?"]
TOKEN_COUNT = 8
# A part of the vocabulary keeps the recorded logits small.
VOCABULARY_SIZE = 2000


class Scalable(nn.Module):
    """Multiplies one inner layer's output by the argument `gain`. Returns features, logits or both."""

    def __init__(self, model: nn.Module, layer_name: str) -> None:
        super().__init__()
        self.model, self.layer_name = model, layer_name

    def forward(self, inputs: Tensor, gain: Tensor) -> dict[str, Tensor]:
        layer = self.model.get_submodule(self.layer_name)
        with layer.register_forward_hook(lambda _layer, _inputs, output: output * gain):
            return self.compute_outputs(inputs)

    def compute_outputs(self, inputs: Tensor) -> dict[str, Tensor]:
        model = self.model
        if inputs.is_floating_point():
            features = model.forward_features(inputs)
            logits = model.forward_head(features)
            return {"features": features, "logits": logits, "probabilities": logits.softmax(-1)}
        hidden = model(input_ids=inputs, attention_mask=torch.ones_like(inputs))[0]
        if model.config.model_type == "gpt2":
            return {"hidden": hidden, "logits": hidden @ model.wte.weight[:VOCABULARY_SIZE].T}
        return {"hidden": hidden, "embedding": nn.functional.normalize(hidden.mean(1))}


def load_text_model(repository: str, layer_name: str) -> tuple[nn.Module, Tensor]:
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(TEXTS)["input_ids"]
    model = transformers.AutoModel.from_pretrained(repository)
    model.config.use_cache = False
    return Scalable(model, layer_name), torch.tensor([row[:TOKEN_COUNT] for row in tokens])


def load_model(name: str) -> tuple[nn.Module, Tensor]:
    if name == "minilm":
        return load_text_model("sentence-transformers/all-MiniLM-L6-v2", "encoder.layer.3.intermediate.dense")
    if name == "distilgpt2":
        return load_text_model("distilbert/distilgpt2", "h.3.mlp.c_fc")
    torch.manual_seed(0)
    images = nn.functional.interpolate(torch.randn(2, 3, 12, 12), size=96, mode="bilinear")
    return Scalable(timm.create_model("resnet18.a1_in1k", pretrained=True), "layer3.0.conv1"), images


@torch.no_grad()
def main(directory: str, name: str, run_name: str, *dtype_names: str) -> None:
    """The run `torch` writes the traces. Any other avoids oneDNN and fused attention, to round otherwise."""
    model, inputs = load_model(name)
    if run_name != "torch":
        torch.backends.mkldnn.enabled = False
        torch.backends.cuda.enable_flash_sdp(False)
    for dtype_name in dtype_names:
        dtype, stem = getattr(torch, dtype_name), Path(directory, f"{name}-{dtype_name}")
        # Every narrower copy is rounded from the published weights.
        weights = {key: value.clone() for key, value in model.state_dict().items()}
        case = (inputs.to(dtype) if inputs.is_floating_point() else inputs, torch.ones((), dtype=dtype))
        model.eval().to(dtype)
        if run_name == "torch":
            torch.jit.trace(model, case, strict=False, check_trace=False).save(stem.with_suffix(".pt"))
        outputs = {key: value.double().numpy() for key, value in model(*case).items()}
        np.savez(f"{stem}-{run_name}.npz", inputs=inputs.numpy(), **outputs)
        model.float().load_state_dict(weights)


if __name__ == "__main__":
    main(*sys.argv[1:])
