"""`dvpf train` for several ranks: accelerate launch training_scripts/train.py --data ... --sensitive ..."""

import sys

from dvpf_cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
