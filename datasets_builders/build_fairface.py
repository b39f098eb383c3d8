"""Build fairface with its card.

Options: --output-dir DIR [--source DIR] [--races 7] [--backbone NAME] [--push-to-hub OWNER/NAME]
"""

import sys

from dvpf_cli.main import main

if __name__ == "__main__":
    main(["dataset", "fairface", *sys.argv[1:]])
