# @package _global_
defaults:
  - /parts/node_model@model
  - _self_
  - optional /tuned/graphsage: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.graphsage.GraphSAGE
  dim: ${deep:64,128}
  layers: ${depth:8}
  aggregator: mean
  inductive: false
  dropout: ${deep:0.4,0.5}
  input_dropout: ${links:null,${deep:null,0.0}}
train:
  epochs: 300
  lr: ${deep:0.01,0.001}
  patience: 50
