"""The command line: argument parsing and messages only. It imports `dvpf` late, so that --help is instant."""
