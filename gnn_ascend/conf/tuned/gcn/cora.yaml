# @package _global_
model:
  dim: 128
  dropout: 0.8
train:
  weight_decay: 5.0e-4
  epochs: 200
recipes:
  labels:
    residual: false
    norm: none
    input_dropout: 0.0
