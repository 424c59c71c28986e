# @package _global_
model:
  dim: 8
train:
  lr: 0.002
