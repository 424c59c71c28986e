# @package _global_
defaults:
  - /parts/node_model
  - _self_
  - optional /tuned/gcn: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gcn.GCN
recipes:
  labels:
    residual: true
    norm: batch
    dim: 64
    dropout: 0.4
    input_dropout: null
    lr: 0.01
    weight_decay: 0.0
    patience: 50
  links:
    residual: false
    norm: none
    dim: 64
    dropout: 0.5
    input_dropout: 0.0
    lr: 0.01
    weight_decay: 0.0
    patience: 50
  graphs:
    residual: true
    norm: batch
    dim: 32
    dropout: 0.0
    input_dropout: 0.0
    lr: 0.01
    weight_decay: 0.0
    patience: 50
