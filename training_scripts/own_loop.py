"""Train a DisPF in a loop of your own, with a leakage loss of your own.

python training_scripts/own_loop.py train.parquet dispf --sensitive gender
"""

from pathlib import Path

import datasets
import torch
from shared_options import parquet_rows, run
from torch import Tensor
from transformers import set_seed

import dvpf

BATCH_SIZE = 256


def moment_gap(z: Tensor, labels: Tensor) -> Tensor:
    """Return how far the classes' means and covariances differ. Z is standardised, so shrinking it hides nothing."""
    z = (z - z.mean(0)) / z.std(0)
    classes = [z[labels == label] for label in labels.unique()]
    means = torch.stack([rows.mean(0) for rows in classes])
    covariances = torch.stack([rows.T.cov(correction=0) for rows in classes])
    return means.var(0).mean() + 0.02 * covariances.var(0).mean()


def main(rows: Path, output_dir: Path, sensitive: str = "gender", alpha: float = 5.0, updates: int = 1500) -> None:
    if output_dir.exists():
        raise dvpf.DvpfError(f"{output_dir} exists already. Choose another folder.")
    data = datasets.Dataset(parquet_rows(rows)).with_format("numpy")
    names = data[sensitive][:].astype(str)
    x = torch.tensor(data["embedding"][:])

    set_seed(0)
    config = dvpf.DisPFConfig(input_dim=x.shape[1], sensitive={sensitive: sorted(set(names.tolist()))}, alpha=alpha)
    model = dvpf.DisPFModel(config, leakage_loss=moment_gap)
    model.fit_scaling(x)

    # One optimizer serves all steps, since it leaves alone the weights that have no gradient.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, betas=(0.5, 0.99))
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
    for update in range(updates):
        batch = torch.randperm(len(x))[:BATCH_SIZE].numpy()
        rising_alpha = config.alpha_at(update / updates)
        for step in model.steps():
            optimizer.zero_grad()
            step.loss(inputs=x[batch], sensitive_labels=names[batch], alpha=rising_alpha).backward()
            optimizer.step()
        decay.step()

    model.save_pretrained(output_dir)
    print(f"Nothing shows yet what it hides. Run `dvpf audit --funnel {output_dir}` on rows that it has not seen.")


if __name__ == "__main__":
    run(main)
