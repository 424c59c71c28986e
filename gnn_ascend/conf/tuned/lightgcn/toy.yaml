# @package _global_
# Small enough for the simulated NPU.
model:
  dim: 8
  layers: 2
train:
  lr: 0.002
  batch_size: 512
