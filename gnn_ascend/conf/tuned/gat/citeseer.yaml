# @package _global_
# As in its paper.
model:
  residual: false
  norm: none
  dim: 8
  heads: 8
  dropout: 0.6
  attention_dropout: 0.6
  input_dropout: 0.6
train:
  epochs: 1000
  lr: 0.005
  weight_decay: 5.0e-4
  patience: 100
