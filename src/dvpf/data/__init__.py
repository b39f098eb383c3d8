"""Reading and writing tables, vectors and images; splits; batch sources."""
