"""The package is declared in setup.cfg. This only completes the bundles before it is built."""

from runpy import run_path

from setuptools import setup

run_path("bundles/assemble.py")["assemble"]()
setup()
