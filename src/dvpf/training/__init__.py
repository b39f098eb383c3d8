"""What every method shares: its data, validation, selection, the Accelerate loop and the run folder."""
