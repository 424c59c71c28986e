# @package _global_
defaults:
  - _self_
  - optional /tuned/ease: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.ease.EASE
  ridge: auto
  repeat: auto
  repeat_half_life: auto
  content: auto
  content_half_life: auto
  cold_start: auto
