"""Comparison of the API mapping with the members that Java reflection finds in the jars."""

import csv
import re

import pytest

from bridge.runtime import jar_manifest
from bridge.schema import api_mapping
from scripts import reference
from tests.conformance.facades.java_runner import OLD_PRESETS, list_java_members
from tests.support import ROOT

JAVADOC_MEMBERS = ROOT.parent / "shared" / "seeds" / "members.tsv"


def list_mapped_signatures(owner):
    return [member.signature for member in api_mapping.load_members(owner)]


@pytest.mark.parametrize("owner", api_mapping.RECEIVERS)
def test_each_public_member_is_mapped_or_excluded_once(owner):
    assert sorted(list_mapped_signatures(owner)) == sorted(list_java_members(jar_manifest.PRESETS)[owner])
    assert all(bool(member.python) != bool(member.reason) for member in api_mapping.load_members(owner))


@pytest.mark.parametrize("owner", api_mapping.RECEIVERS)
def test_old_presets_members_have_mapped_successors(owner):
    renamed = api_mapping.load_renamed_signatures(owner)
    assert list_java_members(OLD_PRESETS)[owner] - set(list_mapped_signatures(owner)) == set(renamed)
    assert set(renamed.values()) <= set(list_mapped_signatures(owner))


def test_mapping_covers_javadoc_members():
    if not JAVADOC_MEMBERS.exists():
        pytest.skip("the Javadoc member table members.tsv is missing")
    with JAVADOC_MEMBERS.open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if "(" in row["member"]]
    assert len(rows) == 284  # And one nested class, ClassType.Property.
    for row in rows:
        name, parameters = re.search(r"(\w+)\((.*)\)", row["member"]).groups()
        kinds = [item.split()[0].rpartition(".")[2] for item in parameters.split(", ") if item]
        signature = f"{name}({', '.join(kinds)})".replace("BytePointer", "String")
        assert signature in [
            *list_mapped_signatures(row["class"]),
            *api_mapping.load_renamed_signatures(row["class"]),
        ]


def test_python_names_join_overloads_and_include_reasons():
    python_names = api_mapping.load_python_names("ClassType")
    assert python_names["getAttribute"] == ("cls.attributes[name]; cls.attributes.at(slot)", "")
    assert python_names["ClassType"].python == ""
    assert "bridge.wrap" in python_names["ClassType"].reason


def test_reference_page_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render_page(), (
        "run python -m scripts.reference"
    )
