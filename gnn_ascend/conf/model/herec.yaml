# @package _global_
defaults:
  - /parts/timing@model
  - _self_
  - optional /tuned/herec: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.herec.HERec
  dim: 64
  walks: 10
  walk_length: 40
  window: 2
  negatives: 5
  walk_epochs: 1
  walk_lr: 0.05
  factors: 10
  fused_dim: 10
  fusion: nonlinear
  alpha: 1.0
  beta: 1.0
  biases: true
  huber: 2.0
  l2_user_bias: 7.0
  l2_item_bias: 4.0
  l2_scale: 25.0
  l2_factors: 20.0
  l2_pairing: 300.0
  l2_fusion: 5.0
  l2_neighbours: 30.0
  objective: auto
  click_width: 64
  click_temperature: null
  click_popularity: 0.8
train:
  epochs: 30
  lr: 0.01
  lr_half_life: 400
  patience: 10
