# @package _global_
defaults:
  - /parts/search
  - override /model: simgcl
hydra:
  sweeper:
    params:
      model.layers: range(1, 3)
      model.noise: interval(0.02, 0.3)
      model.contrast: tag(log, interval(0.01, 2.0))
