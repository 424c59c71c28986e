# @package _global_
defaults:
  - _self_
  - optional /tuned/graphsage: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.graphsage.GraphSAGE
  dim: 128
  layers: 2
  aggregator: mean
  fanouts: null
  inductive: false
  dropout: 0.5
  input_dropout: 0.0
  objective: labels
  link_negatives: 5
  link_temperature: 0.2
train:
  epochs: 200
  lr: 0.001
  patience: 50
