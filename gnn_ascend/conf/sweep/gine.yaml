# @package _global_
defaults:
  - /parts/search
  - override /model: gine
hydra:
  sweeper:
    params:
      train.lr: tag(log, interval(0.001, 0.02))
      model.dim: choice(32, 64, 128)
      model.layers: range(2, 7)
      model.graph_l2: tag(log, interval(0.01, 2))
      model.dropout: choice(0.0, 0.2)
