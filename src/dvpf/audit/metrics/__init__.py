"""The audit's metrics as `evaluate` modules. `dvpf.load_metric` opens them offline."""
