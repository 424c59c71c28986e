defaults:
  - override /dataset_kind@_global_: citeseer
_target_: gnn_ascend.data.public.PublicNodes
name: citeseer
normalise: true
valid_links: 0.05
test_links: 0.1
