# @package _global_
model:
  aggregator: gcn
train:
  epochs: 200
recipes:
  labels:
    residual: false
    norm: none
    input_dropout: 0.0
    dropout: 0.8
    weight_decay: 1.0e-3
  links:
    dropout: 0.0
    lr: 0.003
