# @package _global_
# Few enough walks for device=npu_sim.
tuned_dataset:
  users: 40
  items: 32
model:
  dim: 8
  walks: 3
  walk_length: 6
  negatives: 2
  walk_lr: 0.3
  l2_factors: 1.5
  l2_pairing: 5.0
  l2_fusion: 1.0
train:
  lr: 0.03
