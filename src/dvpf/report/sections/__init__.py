"""A template for each section of the audit, under its name. A module of that name draws its plots."""
