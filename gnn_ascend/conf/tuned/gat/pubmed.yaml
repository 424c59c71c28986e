# @package _global_
# As in its paper.
model:
  input_dropout: 0.6
train:
  epochs: 1000
recipes:
  labels:
    residual: false
    norm: none
    dim: 8
    heads: 8
    dropout: 0.6
    attention_dropout: 0.6
    lr: 0.005
    weight_decay: 5.0e-4
    patience: 100
