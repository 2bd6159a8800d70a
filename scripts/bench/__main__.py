"""Benchmark torchbridge against its peers: `python -m scripts.bench [SECTION[:NAME,...]]...`.

A section is a module here with a function `run_section(names)`, which times the named cases or all.
"""

import argparse
import os
import platform
import time
from importlib import import_module

SECTIONS = ("models", "calls", "process", "worker", "java")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description="Benchmark torchbridge.")
    parser.add_argument(
        "choices",
        nargs="*",
        metavar="SECTION[:NAME,...]",
        help=f"of {', '.join(SECTIONS)}, such as models:minilm,resnet18; all by default",
    )
    chosen = [choice.partition(":") for choice in parser.parse_args().choices or SECTIONS]
    if unknown := [section for section, _, _ in chosen if section not in SECTIONS]:
        parser.error(f"unknown section: {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    print(f"{platform.platform()}, {os.cpu_count()} processors, Python {platform.python_version()}")
    start = time.perf_counter()
    for section, _, names in chosen:
        import_module(f"scripts.bench.{section}").run_section(names.split(",") if names else [])
    print(f"\nThe run took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
