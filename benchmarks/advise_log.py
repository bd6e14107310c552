"""Times `jaxbandits advise` on made-up logs, each in a new process with no compile cache.

python benchmarks/advise_log.py 100000 1000000 5000000
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

QUESTIONS = [
    "converted",
    "converted --control control",
    "revenue --family gaussian",
    "revenue --bounds 0 500",
]


def write_log(path: Path, rows: int) -> None:
    generator = np.random.default_rng(0)
    arms = generator.integers(3, size=rows)
    columns = {
        "user": np.arange(rows),
        "variant": pd.Categorical.from_codes(arms, ["control", "blue", "video"]),
        "converted": generator.random(rows) < 0.1 + 0.002 * arms,
        "revenue": generator.lognormal(0.01 * arms, 1.5).clip(max=500).round(2),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def measured(path: Path, question: str) -> str:
    command = [sys.executable, "-m", "jaxbandits", "advise", str(path), "--arm-column", "variant"]
    command += ["--reward-column", *question.split()]
    start, cold = time.perf_counter(), os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    process = subprocess.Popen(command, env=cold, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{question} failed")
    wall, used = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:5.1f} s, {used:5.1f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows in map(int, sys.argv[1:] or ["100000"]):
            write_log(path := Path(folder, "log.csv"), rows)
            for question in QUESTIONS:
                print(f"{rows:>9,} rows  {question:28} {measured(path, question)}", flush=True)
