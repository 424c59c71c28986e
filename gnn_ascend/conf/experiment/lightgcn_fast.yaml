# @package _global_
# One layer, which saves 40% of the training time and costs about 1% of NDCG on validation.
defaults:
  - override /model: lightgcn
model:
  layers: 1
