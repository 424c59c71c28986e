# @package _global_
defaults:
  - /parts/node_model@model
  - _self_
  - optional /tuned/gat: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gat.GAT
  dim: ${deep:16,8}
  heads: ${deep:4,8}
  layers: ${depth:8}
  dropout: ${deep:0.4,0.6}
  attention_dropout: ${deep:0.0,0.6}
train:
  epochs: 300
  lr: ${deep:0.01,0.005}
  weight_decay: ${deep:0.0,5.0e-4}
  patience: ${deep:50,100}
