# @package _global_
defaults:
  - /parts/search
  - override /model: ease
hydra:
  sweeper:
    params:
      model.ridge: tag(log, interval(5, 5000))
