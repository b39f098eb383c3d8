"""Make idle threads sleep soon. The libraries read these variables once, so this is imported before torch and NumPy.

By default a thread that waits for its partner spins for milliseconds. On a busy machine that takes the core from the
very thread that it waits for, at each of training's many tiny operations.
"""

import os

if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # long enough to bridge the gap between two operations
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # the same for LLVM's and Intel's OpenMP
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2**16 cycles
