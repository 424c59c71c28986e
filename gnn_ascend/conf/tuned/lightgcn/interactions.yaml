# @package _global_
# Validation stops it. A small table needs many epochs for the same number of steps.
train:
  epochs: 200
tuned_epochs: 200  # the same, for experiment=lightgcn_fast
