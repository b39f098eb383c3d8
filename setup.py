"""List the packages. setup.cfg holds everything else, but cannot add the card templates to those that it finds."""

from setuptools import find_packages, setup

setup(packages=[*find_packages("src"), "dvpf.hub_cards"])
