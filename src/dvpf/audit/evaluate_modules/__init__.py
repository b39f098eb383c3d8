"""The audit's metrics, each as a script that `evaluate.load` copies and runs.

It takes the first metric class that it finds in a script, so the scripts import `base` as a module.
"""
