# @package _global_
# The width and rate of lightgcn_best, and ChebyCF's published rank.
model:
  dim: 256
  init_std: 0.004
  rank: 512
tuned_dataset:
  valid: 0.005  # enough to choose one weight
train:
  lr: 0.002
  lr_half_life: 200
# The validation set is small, so it is not asked to choose between near-equal epochs.
eval:
  every: 5
