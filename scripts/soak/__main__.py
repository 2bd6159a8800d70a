"""Prints a line for each check, and exits with 1 if any fails."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from scripts.soak import faults, first_calls, growth, limits, load
from scripts.soak.checks import CheckError

PARTS = {"faults": faults, "limits": limits, "growth": growth, "load": load, "first_calls": first_calls}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parser.add_argument("--short", action="store_true", help="run the short version, as CI does")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {min(unknown)!r}")
    if sys.platform != "linux":
        parser.error("the soak requires Linux, for /proc and resource limits")
    failed = []
    for name in options.parts or PARTS:
        start_time = time.monotonic()
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="torchbridge-soak-") as output_directory:
            try:
                PARTS[name].run_part(Path(output_directory), options.short)
            except CheckError as failure:
                failed.append(name)
                print(f"  FAILED: {failure}")
        print(f"  ({time.monotonic() - start_time:.0f} s)", flush=True)
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
