"""A template for each section of the audit, under its name."""
