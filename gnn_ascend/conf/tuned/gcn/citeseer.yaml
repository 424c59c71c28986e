# @package _global_
model:
  dropout: 0.8
train:
  weight_decay: 1.0e-3
  epochs: 200
recipes:
  labels:
    residual: false
    norm: none
    input_dropout: 0.0
