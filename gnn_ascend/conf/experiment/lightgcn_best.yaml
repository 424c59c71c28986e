# @package _global_
# The default recipe, four times as wide and trained for longer. Width gave most of the gain on validation.
defaults:
  - override /model: lightgcn
model:
  dim: 256
  init_std: 0.004
train:
  epochs: 8
  lr: 0.002
  lr_half_life: 200
