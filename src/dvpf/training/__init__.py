"""From arguments and a recipe to a plan, its stages, and a saved run."""
