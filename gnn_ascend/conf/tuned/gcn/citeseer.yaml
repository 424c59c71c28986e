# @package _global_
model:
  dim: 64
  dropout: 0.8
train:
  weight_decay: 1.0e-3
