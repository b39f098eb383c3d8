"""One Accelerate loop for any objective, with its recipes, starts, checkpoints and selection."""
