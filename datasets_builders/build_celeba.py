"""Build celeba with its card.

Options: --output-dir DIR [--source DIR] [--backbone NAME] [--push-to-hub OWNER/NAME]
"""

import sys

from dvpf_cli.main import main

if __name__ == "__main__":
    main(["dataset", "celeba", *sys.argv[1:]])
