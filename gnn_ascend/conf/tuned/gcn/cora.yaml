# @package _global_
model:
  dim: 128
  dropout: 0.8
train:
  weight_decay: 5.0e-4
