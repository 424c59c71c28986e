# @package _global_
# The recipe of the authors' PyTorch code.
defaults:
  - override /model: lightgcn
model:
  half: false
  dim: 64
  layers: 3
  include_input: true
  loss: bpr
  popularity: auto  # unused, so no dataset's own value applies
  l2: 1.0e-4
  init_std: 0.1
  smoothing: 0
train:
  epochs: 1000
  lr: 0.001
  lr_half_life: null
  batch_size: 2048
  patience: null
  second_fit: restart
eval:
  sample: null
