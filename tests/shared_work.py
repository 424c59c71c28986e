"""Spare a process of the suite the work that it would repeat for each of many short runs. No result changes."""

import functools
import gc
import io
import pickle

import omegaconf.base
from omegaconf import OmegaConf


def share_work():
    """Parse each YAML text and each interpolation once, and look for garbage seldom."""
    OmegaConf.load = _parsing_once(OmegaConf.load)
    omegaconf.base.parse = functools.cache(omegaconf.base.parse)
    gc.set_threshold(50_000)


def _parsing_once(load):
    """Wrap `OmegaConf.load`, so that an open file whose text it has seen gives a copy of the earlier result."""
    results = {}

    def call(file):
        if not isinstance(file, io.TextIOBase):
            return load(file)
        text = file.read()
        if text not in results:
            file.seek(0)
            results[text] = pickle.dumps(load(file))
        return pickle.loads(results[text])

    return staticmethod(call)
