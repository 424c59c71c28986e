# @package _global_
model:
  dim: 64
  aggregator: gcn
  dropout: 0.8
train:
  lr: 0.01
  weight_decay: 1.0e-3
