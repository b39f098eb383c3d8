"""Train the paper's GenPF to hide the colour of digits, and draw unseen digits again in every colour.

python training_scripts/train_genpf.py runs/genpf
"""

from pathlib import Path

import torch
from shared_options import run
from torchvision.utils import save_image
from transformers import set_seed

import dvpf


def main(output_dir: Path, mnist: Path | None = None, alpha: float = 10.0, updates: int = 1500) -> None:
    data = dvpf.load_dataset("colored-mnist", source=mnist)
    colors = data["train"].features["color"].names
    config = dvpf.GenPFConfig(
        image_size=(28, 28),
        latent_dim=8,
        sensitive={"color": colors},
        alpha=alpha,
        channels=(32, 64),
        weights={"distortion": 0.02},  # at a weight of 1, keeping the colour saves more than α charges for it
    )
    set_seed(0)
    model = dvpf.GenPFModel(config)
    arguments = dvpf.FunnelTrainingArguments(output_dir, max_steps=updates, adversarial_every=4)
    trainer = dvpf.FunnelTrainer(model, arguments, train_dataset=data["train"])
    trainer.train()

    metrics = trainer.evaluate(data["test"].take(min(len(data["test"]), 2000)))
    if trainer.accelerator.is_main_process:
        print(f"Quick fresh attackers read the colour at {metrics['eval_attacker/color']:.1%}. Chance is a third.")
        digits = data["test"].with_format("torch")[:12]["image"].to(model.device)
        rows = [digits]
        with torch.no_grad():
            z = model(digits).z
            for color in range(len(colors)):
                rendered = model.generator(z, {"color": torch.full((len(z),), color, device=z.device)})
                rows.append(model.funnel.restore(rendered))
        save_image(torch.cat(rows) / 255, output_dir / "recoloured.png", nrow=len(digits))


if __name__ == "__main__":
    run(main)
