"""A gallery of enrolled people behind an exported funnel. It needs neither torch nor `dvpf`."""
