# @package _global_
# The paper's model and sizes, with no biases. It is trained as our default is, with penalties chosen on validation.
defaults:
  - override /model: herec
model:
  dim: 64
  walk_length: 40
  factors: 10
  fusion: nonlinear
  alpha: 1.0
  beta: 1.0
  biases: false
  huber: null
  l2_neighbours: null
  window: 5
  walks: 10
  l2_factors: 20.0
  l2_pairing: 40.0
  l2_fusion: 0.1
train:
  lr: 0.02
