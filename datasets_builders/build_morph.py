"""Build morph with its card.

Options: --output-dir DIR --source DIR [--races 5] [--backbone NAME]
"""

import sys

from dvpf_cli.main import main

if __name__ == "__main__":
    main(["dataset", "morph", *sys.argv[1:]])
