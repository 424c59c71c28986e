# @package _global_
defaults:
  - /parts/timing@model
  - _self_
  - optional /tuned/lightgcn: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.lightgcn.LightGCN
  dim: 64
  layers: 3
  include_input: false
  loss: softmax
  temperature: null
  adaptive: 1.0
  group: 512
  popularity: auto
  l2: 0.0
  init_std: 0.008
  smoothing: 6
  half: null
  relatives: 2.0
train:
  epochs: 5
  lr: 0.004
  lr_half_life: 135
  patience: auto
  second_fit: auto
eval:
  sample: 10000
