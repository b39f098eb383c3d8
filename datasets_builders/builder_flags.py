"""The command line that the scripts in this folder share. It takes the flags of `dvpf dataset`."""

import argparse
import sys
from collections.abc import Callable

import datasets

import dvpf


def run(name: str, describe: Callable[..., None], **own_flags: type) -> None:
    """Call `describe` with the options of `dvpf.load_dataset`. With --output-dir, also write the data set there."""
    parser = argparse.ArgumentParser(description=describe.__doc__, argument_default=argparse.SUPPRESS)
    texts = ("source", "embeddings", "backbone", "landmarks", "detector", "output-dir", "push-to-hub")
    for flag, kind in (dict.fromkeys(texts, str) | {"seed": int} | own_flags).items():
        parser.add_argument(f"--{flag}", type=kind)
    for flag in ("--align", "--overwrite"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--cache-dir", default=datasets.config.HF_DATASETS_CACHE)  # so that the rows are built once
    options = vars(parser.parse_args())
    output = {key: options.pop(key) for key in ("output_dir", "push_to_hub", "overwrite") if key in options}
    if output and "output_dir" not in output:
        parser.error("--push-to-hub and --overwrite need --output-dir")
    try:
        describe(**options)
        if output:
            print("Wrote", *dvpf.dataset(name, **options, **output).values())
    except dvpf.DvpfError as error:
        sys.exit(str(error))
