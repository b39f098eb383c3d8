"""`dvpf train` for several ranks: accelerate launch training_scripts/train.py --data ... --sensitive ..."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    runpy.run_module("dvpf_cli", run_name="__main__")  # as `python -m dvpf_cli train ...`
