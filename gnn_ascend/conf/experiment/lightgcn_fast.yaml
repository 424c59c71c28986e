# @package _global_
# One layer and three epochs, which take under a third of the default's training time, and cost about 1% of NDCG on
# validation.
defaults:
  - override /model: lightgcn
model:
  layers: 1
  init_std: 0.014
train:
  epochs: ${oc.select:tuned_epochs,3}  # on your own table, validation stops it
  lr_half_life: 250
