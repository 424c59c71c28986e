# @package _global_
model:
  l2_factors: 40.0
# The validation set is small, so it is not asked to choose between near-equal epochs.
eval:
  every: 10
