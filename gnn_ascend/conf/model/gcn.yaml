# @package _global_
defaults:
  - /parts/node_model@model
  - _self_
  - optional /tuned/gcn: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gcn.GCN
  dim: 64
  layers: ${depth:8}
  dropout: ${deep:0.4,0.5}
train:
  epochs: 300
  lr: 0.01
  patience: 50
