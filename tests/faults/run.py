"""Plants each fault in a copy of the checkout, and fails unless the tests catch it.

    python tests/faults/run.py [--all] [NAME ...]

A fault is a patch in this folder. Its `Caught by:` line has the arguments that pytest is given.
With `--all`, every test that CI runs is tried instead, which finds a fault a new catcher.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]


def catchers(patch):
    return shlex.split(re.search(r"^Caught by: (.+)", patch.read_text(encoding="utf-8"), re.M)[1])


def failures(checkout, arguments):
    """The tests that fail there. One that cannot be collected or set up has caught nothing."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rf", "-m", "not long", *arguments]
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"{shlex.join(command)} could not run its tests:\n{done.stdout}{done.stderr}")
    return sorted(set(re.findall(r"^FAILED tests/([^\s\[]+)", done.stdout, re.M)))


def verdict(patch, checkout, everything):
    """Whether the fault is caught, and the words for it."""

    def apply(*options):
        return subprocess.run(["git", "apply", *options, patch], cwd=checkout).returncode == 0

    if not apply():
        return False, "the patch no longer applies; plant the same fault in today's code"
    failed = failures(checkout, ["-n", "auto"] if everything else catchers(patch))
    assert apply("--reverse")
    return bool(failed), "".join(f"\n    {name}" for name in failed) or "no test fails"


def main():
    patches = {path.stem: path for path in sorted(FOLDER.glob("*.patch"))}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every fault")
    parser.add_argument("--all", action="store_true", help="try every test that CI runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(patches):
        parser.error(f"there is no {', '.join(sorted(unknown))}; choose from {', '.join(patches)}")
    chosen, missed = {name: patches[name] for name in arguments.names or patches}, []

    with tempfile.TemporaryDirectory(prefix="jaxbandits-faults-") as scratch:
        checkout = Path(scratch, "checkout")
        shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(scratch, "programs")))
        # Python knows a compiled file by its source's size and second, which a patch may keep.
        os.environ |= {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
        named = sorted({test for patch in chosen.values() for test in catchers(patch)})
        if not arguments.all and (failed := failures(checkout, named)):
            sys.exit(f"These fail with no fault planted: {', '.join(failed)}")
        for name, patch in chosen.items():
            caught, words = verdict(patch, checkout, arguments.all)
            print(f"{'caught' if caught else 'MISSED'} {name}: {words}", flush=True)
            missed += [name] * (not caught)
    print(f"{len(chosen) - len(missed)} of {len(chosen)} faults were caught.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
