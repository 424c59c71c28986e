# @package _global_
model:
  dim: 8
  walks: 1
  walk_length: 5
  window: 2
  negatives: 2
  walk_lr: 0.5
  l2_factors: 2.0
  l2_pairing: 2.0
  l2_fusion: 1.0
train:
  lr: 0.03
