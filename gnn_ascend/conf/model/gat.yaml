# @package _global_
defaults:
  - _self_
  - optional /tuned/gat: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gat.GAT
  dim: 8
  heads: 8
  layers: 2
  fanouts: null
  dropout: 0.6
  input_dropout: 0.0
  attention_dropout: 0.6
  objective: labels
  link_negatives: 5
  link_temperature: 0.2
train:
  epochs: 300
  lr: 0.005
  weight_decay: 5.0e-4
  patience: 100
