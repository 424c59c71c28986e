# @package _global_
# The width and rate of lightgcn_best, and ChebyCF's published rank.
model:
  dim: 256
  init_std: 0.004
  rank: 512
  popularity: auto  # this recipe has a validation set, and the filter favours popular items too
tuned_dataset:
  valid: 0.02  # enough to fit the filter's weight. The second fit trains on these pairs too
train:
  lr: 0.002
  lr_half_life: 200
# The validation set is small, so it is not asked to choose between near-equal epochs.
eval:
  every: 5
