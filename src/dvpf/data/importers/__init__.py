"""Files in and out, one module per family of formats. Labels, joins and splits are built on these."""
