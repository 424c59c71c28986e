# Cora, a public citation graph with its standard split, for node classification or link prediction.
defaults:
  - override /dataset_kind@_global_: cora
_target_: gnn_ascend.data.public.PublicNodes
name: cora
normalise: true
valid_links: 0.05
test_links: 0.1
folds: null
fold: null
