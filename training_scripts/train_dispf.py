"""Train the paper's DisPF on FairFace's embeddings, and audit it on other people.

python training_scripts/train_dispf.py FairFace arcface.parquet runs/dispf --alpha 10
"""

from pathlib import Path

from shared_options import run
from transformers import set_seed

import dvpf


def main(
    fairface: Path, embeddings: Path, output_dir: Path, sensitive: str = "gender", alpha: float = 1.0, epochs: int = 7
) -> None:
    data = dvpf.load_dataset("fairface", source=fairface, embeddings=embeddings)
    config = dvpf.DisPFConfig(
        input_dim=len(data["train"][0]["embedding"]),
        sensitive={sensitive: data["train"].features[sensitive].names},
        alpha=alpha,
    )
    set_seed(0)
    model = dvpf.DisPFModel(config)

    # These are the rates of `dvpf train --model dispf`: the classifier has to keep ahead of the encoder.
    arguments = dvpf.FunnelTrainingArguments(
        output_dir, num_train_epochs=epochs, learning_rate=3e-3, encoder_learning_rate=1e-3
    )
    trainer = dvpf.FunnelTrainer(model, arguments, train_dataset=data["train"])
    trainer.train()

    # The model's own classifier was fought in training, so only fresh attackers can say what leaks.
    if trainer.accelerator.is_main_process:
        audit = dvpf.audit(data["test"], sensitive, funnel=model, quick=True, output_dir=output_dir / "audit")
        before, after = (audit[side]["leakage"][sensitive]["strongest"] for side in ("raw", "released"))
        print(f"The strongest attacker reads {sensitive} at {after:.1%}, and at {before:.1%} without the funnel.")


if __name__ == "__main__":
    run(main)
