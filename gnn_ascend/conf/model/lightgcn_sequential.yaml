# @package _global_
defaults:
  - lightgcn
  - _self_
model:
  _target_: gnn_ascend.models.lightgcn_sequential.SequentialLightGCN
  window: 10
  backward: 0.25
  links: 32
  damping: 0.2
  transitions: auto
  transitions_half_life: auto
