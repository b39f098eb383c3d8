"""The stages of a fit, one to a file. `plan.stages_for` puts them in order."""
