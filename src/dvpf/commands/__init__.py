"""One function per command. `dvpf` exports them; the command line only parses arguments."""
