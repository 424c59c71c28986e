# @package _global_
model:
  residual: false
  norm: none
  input_dropout: 0.0
  dim: 64
  aggregator: gcn
  dropout: 0.8
train:
  lr: 0.01
  weight_decay: 1.0e-3
  epochs: 200
  patience: 50
