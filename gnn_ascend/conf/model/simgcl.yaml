# @package _global_
# The paper's recipe. The paper tunes the contrastive weight for each dataset;
# this one was chosen on LastFM's validation.
defaults:
  - /parts/timing@model
  - _self_
  - optional /tuned/simgcl: ${dataset_kind@_global_}
model:
  _target_: gnn_ascend.models.simgcl.SimGCL
  dim: 64
  layers: 3
  noise: 0.1
  contrast: 0.05
  temperature: 0.2
  l2: 1.0e-4
train:
  epochs: 100
  lr: 0.001
  batch_size: 2048
  patience: 50  # on small data, validation falls for some tens of epochs before it rises
