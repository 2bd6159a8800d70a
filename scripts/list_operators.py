"""Write bridge/formats/operators.txt, the schemas of the presets' operators. Run it when the presets change:

python -m scripts.list_operators
"""

import jpype

from bridge.formats.operators import TABLE
from bridge.runtime.jvm import ensure_started


def list_registered_schemas() -> list[str]:
    ensure_started()
    torch = jpype.JClass("org.bytedeco.pytorch.global.torch")
    operators = torch.getAllOperators()
    texts = (torch.toString(operators.get(index).schema()) for index in range(operators.size()))
    return sorted(bytes(text.getStringBytes()).decode() for text in texts)


if __name__ == "__main__":
    TABLE.write_text("\n".join(list_registered_schemas()) + "\n", encoding="utf-8")
