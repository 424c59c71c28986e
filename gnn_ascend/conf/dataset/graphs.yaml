# Your own collection of graphs, such as molecules, from three tables. The class under `_target_` explains each key.
defaults:
  - /parts/text_format@_here_
  - _self_
  - override /dataset_kind@_global_: graphs
_target_: gnn_ascend.data.own_graphs.OwnGraphs
graphs: null
nodes: null
edges: null
graph: null
node: null
src: null
dst: null
label: null
labels: []
target: auto
unlabelled: null
split: null
train: 0.8
valid: 0.1
folds: null
fold: null
ignore: []
columns: {}
symmetric: true
