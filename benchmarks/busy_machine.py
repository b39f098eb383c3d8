"""Time dvpf on two cores beside busy processes: as it comes, on one thread, and with the libraries' own spinning."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import typer

_SETTINGS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "default": {},
    "spinning": {"GOMP_SPINCOUNT": "300000", "OPENBLAS_THREAD_TIMEOUT": "26"},
}
_TIMED = """
import dvpf, time
from sklearn.datasets import load_digits
digits = load_digits()
rows = dict(embedding=digits.data, digit=digits.target, ink=digits.data.sum(1) > 310)
start = time.perf_counter()
{job}
print(time.perf_counter() - start)
"""
_SHORT_JOB = "dvpf.train(rows, 'ink', utility='digit', epochs=10)"


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"  # it ends even if this is killed
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def seconds(job: str, settings: dict[str, str], limit: float) -> float | None:
    """None if the job has not finished within the limit."""
    plain = {name: value for name, value in os.environ.items() if not any(map(name.count, ("OMP_", "BLAS_", "MKL_")))}
    command = [sys.executable, "-W", "ignore", "-c", _TIMED.format(job=job)]
    environment = {**plain, **settings, "DVPF_QUIET": "1"}
    with tempfile.TemporaryDirectory() as folder:
        try:
            return float(subprocess.check_output(command, env=environment, cwd=folder, timeout=limit).split()[-1])
        except subprocess.TimeoutExpired:
            return None


def main(
    demo: bool = typer.Option(False, "--demo", help="Time the whole demo, not a short training."),
    busy: int = typer.Option(2, help="Busy processes to start."),
    limit: float = typer.Option(400, help="Seconds after which a run is given up."),
) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # the children inherit it
    times = {}
    with busy_processes(busy):
        for name, settings in _SETTINGS.items():
            times[name] = taken = seconds("dvpf.demo()" if demo else _SHORT_JOB, settings, limit)
            if taken is None:
                print(f"{name}: not finished after {limit:g} s", flush=True)
            else:
                ratio = f", {taken / alone:.2f} times one thread" if (alone := times["one thread"]) else ""
                print(f"{name}: {taken:.1f} s{ratio} (load {os.getloadavg()[0]:.1f})", flush=True)


if __name__ == "__main__":
    typer.run(main)
