"""Export published models with torch.export. Run it with an interpreter that has torch:

    python scripts/make_exports.py DIRECTORY [NAME]...

It needs transformers and timm too. Each model writes NAME.pt2 and, for each of its cases, NAME.CASE.npz
as make_models.py writes them. No case has the sizes that the model was exported with.
"""

import argparse
from pathlib import Path

import torch
from make_models import MODELS, Recipe
from transformers import AutoModelForSeq2SeqLM


class Translator(torch.nn.Module):
    """The logits of t5-small, whose decoder reads a text of another length than its encoder."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")

    def forward(self, source: torch.Tensor, mask: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.model(source, mask, decoder_input_ids=target, use_cache=False)[0]


def _create_translation_inputs(batch: int, length: int, target_length: int) -> tuple[torch.Tensor, ...]:
    return *MODELS["minilm"].make_inputs(batch, length), torch.randint(1000, 20000, (batch, target_length))


EXPORTS = {name: MODELS[name] for name in ("minilm", "resnet18", "distilgpt2", "vit", "whisper")} | {
    "t5": Recipe(
        Translator, _create_translation_inputs, ("batch", "length"), (2, 12, 7), ((1, 16, 3), (3, 40, 21))
    )
}


def write_export(name: str, output_directory: Path) -> None:
    spec = EXPORTS[name]
    model, example = spec.build(), spec.create_inputs(spec.example)
    spec.write_cases(model, output_directory, name)
    dynamic_dims = dict.fromkeys(range(len(spec.dynamic_axes)), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, example, dynamic_shapes=[dynamic_dims] * len(example))
    torch.export.save(program, output_directory / f"{name}.pt2")


def main() -> None:
    parser = argparse.ArgumentParser(description="Export published models with torch.export.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXPORTS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXPORTS):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    options.directory.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in options.names or EXPORTS:
            write_export(name, options.directory)
            print(options.directory / f"{name}.pt2", flush=True)


if __name__ == "__main__":
    main()
