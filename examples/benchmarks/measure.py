"""Timing and memory helpers for the benchmarks. Import this first: it pins numpy to one thread."""

import multiprocessing
import os
import re
import statistics
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

SHARED = Path(__file__).resolve().parents[3] / "shared"


def median_time(work, *, runs=5, patience=10.0):
    """Return the median seconds of `work()` and its result. Slow work gets fewer runs."""
    times = []
    while len(times) < runs and sum(times) < patience:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def traced_peak(work):
    """Return the most bytes that Python and numpy held for `work()` at any one time."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def added_peak(work):
    """Return how far `work()` raised this process's resident memory. Needs Linux."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_table(header, rows):
    """Print a Markdown table, row by row as they are measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
