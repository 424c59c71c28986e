# @package _global_
defaults:
  - _self_
  - optional /tuned/gcn: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gcn.GCN
  dim: 64
  layers: 2
  dropout: 0.5
  input_dropout: 0.0
  objective: labels
  link_negatives: 5
  link_temperature: 0.2
train:
  epochs: 200
  lr: 0.01
  patience: 50
