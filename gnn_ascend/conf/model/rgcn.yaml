# @package _global_
defaults:
  - /parts/node_model@model
  - _self_
model:
  _target_: gnn_ascend.models.rgcn.RGCN
  dim: 64
  layers: ${depth:3}
  bases: null
  dropout: 0.4
  vector_dropout: 0.5
train:
  epochs: 300
  lr: 0.01
  patience: 50
