# @package _global_
defaults:
  - /parts/search
  - override /model: chebycf
hydra:
  sweeper:
    params:
      model.flatness: interval(0.5, 6)
      model.rank: choice(16, 32, 64, 128, 256, 512)
      model.alpha: interval(0, 0.5)
      model.beta: interval(0, 0.5)
