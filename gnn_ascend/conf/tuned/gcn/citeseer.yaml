# @package _global_
model:
  residual: false
  norm: none
  input_dropout: 0.0
  dim: 64
  dropout: 0.8
train:
  weight_decay: 1.0e-3
  epochs: 200
