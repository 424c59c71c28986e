# @package _global_
defaults:
  - /parts/node_model
  - _self_
  - optional /tuned/gat: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.gat.GAT
  heads: ${recipe.heads}
  attention_dropout: ${recipe.attention_dropout}
recipes:
  labels:
    residual: true
    norm: batch
    dim: 16
    dropout: 0.4
    input_dropout: null
    lr: 0.01
    weight_decay: 0.0
    patience: 50
    heads: 4
    attention_dropout: 0.0
  links:
    residual: false
    norm: none
    dim: 8
    dropout: 0.6
    input_dropout: 0.0
    lr: 0.005
    weight_decay: 5.0e-4
    patience: 100
    heads: 8
    attention_dropout: 0.6
  graphs:
    residual: true
    norm: batch
    dim: 8
    dropout: 0.0
    input_dropout: 0.0
    lr: 0.01
    weight_decay: 0.0
    patience: 50
    heads: 4
    attention_dropout: 0.0
