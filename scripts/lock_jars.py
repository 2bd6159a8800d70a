"""Write the jar lock from jars/pom.xml. Jars that are not yet pinned are read from the Maven mirror."""

import hashlib
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import requests

from bridge.runtime.jar_manifest import LOCK_FILE
from bridge.runtime.settings import Settings

POM = Path(__file__).parent.parent / "jars" / "pom.xml"


def _read_children(element: ElementTree.Element, path: str = "*") -> dict[str, str]:
    return {child.tag.partition("}")[2]: child.text or "" for child in element.findall(path)}


def _list_repository_paths(pom: ElementTree.Element, group: str, properties: dict[str, str]) -> list[str]:
    paths = []
    for element in pom.findall("{*}dependencies/{*}dependency"):
        fields = {
            name: re.sub(r"\$\{(.+?)}", lambda match: properties[match[1]], text)
            for name, text in _read_children(element).items()
        }
        if fields["groupId"] == group:
            artifact, version = fields["artifactId"], fields["version"]
            name = "-".join(filter(None, [artifact, version, fields.get("classifier")]))
            paths.append(f"{group.replace('.', '/')}/{artifact}/{version}/{name}.jar")
    return paths


def _pin_jar(url: str) -> dict[str, int | str]:
    print(f"Reading {url.rpartition('/')[2]}", file=sys.stderr)
    jar, published = (requests.get(address, timeout=120) for address in (url, f"{url}.sha1"))
    jar.raise_for_status()
    published.raise_for_status()
    if hashlib.sha1(jar.content).hexdigest() != published.text.split()[0]:
        sys.exit(f"{url} does not match its published SHA-1")
    return {"size": len(jar.content), "sha256": hashlib.sha256(jar.content).hexdigest()}


def render_lock() -> str:
    pom = ElementTree.parse(POM).getroot()
    defaults = _read_children(pom, "{*}properties/*")
    profiles = [
        _read_children(profile, "{*}properties/*") for profile in pom.findall("{*}profiles/{*}profile")
    ]
    presets = {
        properties["pytorch.version"]: {
            platform: _list_repository_paths(pom, "org.bytedeco", properties | {"javacpp.platform": platform})
            for platform in properties["locked.platforms"].split()
        }
        for properties in (defaults, *(defaults | profile for profile in profiles))
    }
    [compiler] = _list_repository_paths(pom, "org.eclipse.jdt", defaults)
    paths = {compiler, *(path for item in presets.values() for paths in item.values() for path in paths)}

    # A released artifact never changes, so a pin that exists is kept.
    pinned = json.loads(LOCK_FILE.read_bytes())["jars"] if LOCK_FILE.exists() else {}
    mirror = Settings.resolve().mirror
    jars = {path: pinned.get(path) or _pin_jar(f"{mirror}/{path}") for path in sorted(paths)}
    return json.dumps({"presets": presets, "compiler": compiler, "jars": jars}, indent=1) + "\n"


if __name__ == "__main__":
    LOCK_FILE.write_text(render_lock(), encoding="utf-8", newline="\n")
