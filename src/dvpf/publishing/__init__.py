"""Publishing funnels and data sets."""
