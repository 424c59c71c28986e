# Your own table of user-item interactions. The class under `_target_` explains each key.
defaults:
  - /parts/text_format@_here_
  - _self_
  - override /dataset_kind@_global_: interactions
_target_: gnn_ascend.data.own_events.OwnEvents
path: null
test_path: null
user: null
item: null
rating: null
time: null
weight: null
events: {}
repeats: false
split: auto
cut: null
train: 0.8
valid: 0.1
min_rating: null
core: 1
item_table: null
ignore: []
columns: {}
relations: {}
metapaths: []
