"""Build colored-mnist with its card.

Options: --output-dir DIR [--source DIR] [--colors biased] [--correlation 0.5] [--push-to-hub OWNER/NAME]
"""

import sys

from dvpf_cli.main import main

if __name__ == "__main__":
    main(["dataset", "colored-mnist", *sys.argv[1:]])
