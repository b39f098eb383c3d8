"""The command line: argument parsing and messages only. It imports `dvpf` late, so that --help is instant."""

is_running = False  # as a program; importing `dvpf` then registers no networks
