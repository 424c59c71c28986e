defaults:
  - /parts/text_format@_here_
  - _self_
_target_: gnn_ascend.data.own_graph.OwnGraph
edges: null
nodes: null
features: null
src: null
dst: null
node: null
label: null
split: null
train: 0.6
valid: 0.2
symmetric: true
normalise: false
ignore: []
unlabelled: []
