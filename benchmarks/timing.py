"""What the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable

_PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(name: str, ours: float, baseline_name: str, baseline: float, unit: str = "s") -> None:
    print(f"{name}: {ours:.2f} {unit}; {baseline_name}: {baseline:.2f} {unit}; ratio {ours / baseline:.2f}", flush=True)


def peak_gigabytes(code: str) -> float:
    done = subprocess.run([sys.executable, "-c", f"{code}\n{_PEAK}"], check=True, stdout=subprocess.PIPE, text=True)
    *printed, peak = done.stdout.splitlines()
    for line in printed:
        print(line)
    return int(peak) / 2**20
