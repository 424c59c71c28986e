# @package _global_
defaults:
  - _self_
  - optional /tuned/chebycf: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.chebycf.ChebyCF
  order: 8
  flatness: 1.5
  rank: null
  repeat: auto
  repeat_half_life: auto
  content: auto
  content_half_life: auto
  cold_start: auto
  alpha: 0.2
  beta: 0.4
