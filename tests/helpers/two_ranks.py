"""Run by test_processes.py under `accelerate launch`."""

# ruff: noqa: E402
import gc

gc.disable()  # a third of the start-up

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import dvpf
from building_blocks import trained_with_fixed_noise
from dvpf.data import batches
from dvpf.faces import embedding
from dvpf.methods.mixture.projector import Projector
from dvpf.training.checkpoint import snapshot
from dvpf.training.loop import Loop
from support import FOLDED, FULL_PRECISION_FIT, SHORT_FIT, TINY, faces, people, pictures

gc.freeze()
gc.enable()
folder = Path(sys.argv[1])
torch.save(trained_with_fixed_noise(folder / "fixed", 32), folder / f"fixed-{os.environ['RANK']}.pt")
real_run, real_solve, real_project = Loop.train, Projector._solve, Projector.project
weights = []


def run_and_keep_weights(loop):
    real_run(loop)
    weights.append(torch.cat([value.flatten() for value in snapshot(loop.model.networks).values()]))


def solve_unlike_the_other_rank(*arguments):
    return real_solve(*arguments).roll(int(os.environ["RANK"]), 1)


def project_and_keep(*arguments):
    funnel = real_project(*arguments)
    np.save(folder / f"projection-{os.environ['RANK']}.npy", funnel.projection().detach())
    return funnel


Loop.train = run_and_keep_weights
for model in ("dispf", "genpf", "vib", "club"):
    options = {"utility": "task" if model in ("vib", "club") else None, "gradient_accumulation": 2}
    dvpf.train(people(), "group", model=model, recipe=TINY, output_dir=folder / model, **options)
dvpf.train(people(1000), "group", utility="task", epochs=40, batch_size=128, output_dir=folder / "quality")
batches.IN_MEMORY_BYTES, batches.SHARD_BYTES = 0, 40_000
dvpf.train(people(1000), "group", epochs=2, batch_size=128, recipe="linear", output_dir=folder / "projection")
dvpf.train(
    people(1000), "group", epochs=1, unlabelled=people(300, seed=2), recipe=FOLDED, output_dir=folder / "mixture"
)
dvpf.train(faces(1500, width=32), blind=True, blocks=2, recipe=FULL_PRECISION_FIT, output_dir=folder / "blinded")
Projector._solve, Projector.project = solve_unlike_the_other_rank, project_and_keep
dvpf.train(faces(1500, width=32), blind=True, blocks=2, recipe=SHORT_FIT, output_dir=folder / "unequal")
dvpf.apply(folder / "genpf", np.ones((9000, 12)), folder / "z.npy", seed=1)
embedding.CHUNK_IMAGES = 16
dvpf.embed(pictures(), folder / "x.parquet", backbone=folder / "backbone")

waits = torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout
assert waits.total_seconds() == 24 * 3600, waits
rank = torch.distributed.get_rank()
np.save(folder / f"weights-{rank}.npy", torch.cat(weights))
(folder / f"rank-{rank}.json").write_text(
    json.dumps([torch.distributed.get_world_size(), torch.distributed.get_backend()])
)
