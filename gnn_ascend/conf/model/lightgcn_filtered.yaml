# @package _global_
defaults:
  - lightgcn
  - _self_
  - optional /tuned/lightgcn_filtered: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.lightgcn_filtered.FilteredLightGCN
  blend: null
  order: 8
  flatness: 1.5
  rank: null
  alpha: 0.2
  beta: 0.4
