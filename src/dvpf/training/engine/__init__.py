"""The Accelerate loop with its checkpoints. It knows no model and no stage by name."""
