"""Every network, and the papers' models that hold them, each as a `PreTrainedModel`.

These files are copied beside a saved network so that it loads without `dvpf`. They must stay flat and import
one another only as `from .sibling import Name`. A new file is found and registered by itself.
"""
