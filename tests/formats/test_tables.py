"""The codes and names in the format tables, compared with torch's."""

import json

import pytest

from bridge.formats import operators
from bridge.formats.export import arguments, program
from bridge.formats.tensor_metadata import DTYPES
from bridge.runtime import jar_manifest
from tests.support import run_torch

SOURCE = """
    import json, torch
    from torch._export.serde import schema, serialize

    to_code = torch.jit.CompilationUnit("def to_code(value: int): return value\\n").to_code

    def map_codes(table):
        return {int(export_code): to_code(value) for value, export_code in table.items()}

    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    print(json.dumps({
        "schema": schema.SCHEMA_VERSION[0],
        "dtypes": {
            str(dtype).removeprefix("torch."): [
                to_code(dtype),
                dtype.itemsize,
                torch.storage._dtype_to_storage_type_map().get(dtype),
                serialize._TORCH_TO_SERIALIZE_DTYPE.get(dtype),
            ]
            for dtype in dtypes
        },
        "layouts": map_codes(serialize._TORCH_TO_SERIALIZE_LAYOUT),
        "memory formats": map_codes(serialize._TORCH_TO_SERIALIZE_MEMORY_FORMAT),
    }))
"""


@pytest.fixture(scope="module")
def torch():
    return json.loads(run_torch(SOURCE))


def test_dtype_table_matches_torch(torch):
    assert [dtype.code for dtype in DTYPES.values()] == list(range(len(torch["dtypes"])))
    for name, (code, itemsize, storage, export_code) in torch["dtypes"].items():
        dtype = DTYPES[name]
        # Python has no storage class for the newer ones, and later versions export more of them.
        assert dtype[1:5] == (code, itemsize, storage or dtype.storage, export_code or dtype.export_code)
        assert not dtype.is_numpy_compatible or dtype.to_numpy().itemsize == itemsize


def test_export_schema_tables_match_torch(torch):
    assert torch["schema"] == program.SCHEMA_MAJOR
    assert torch["layouts"] == {str(export_code): code for export_code, code in arguments._LAYOUTS.items()}
    assert torch["memory formats"] == {
        str(export_code): code for export_code, code in arguments._MEMORY_FORMATS.items()
    }


def test_operator_table_version_matches_presets():
    assert jar_manifest.PRESETS.startswith(f"{operators.LIBTORCH_VERSION}.")
