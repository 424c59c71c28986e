# @package _global_
# As in its paper.
model:
  input_dropout: 0.6
train:
  epochs: 1000
