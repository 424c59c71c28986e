model:
  name: gcn
  _target_: gnn_ascend.models.gcn.GCN
  dim: 4
  layers: 2
  dropout: 0.5
  input_dropout: 0.0
dataset:
  name: graph
  separator: null
  header: null
  encoding: utf-8-sig
  quoted: true
  decimal: null
  day_first: null
  _target_: gnn_ascend.data.own_graph.OwnGraph
  edges: edges.csv
  nodes: nodes.csv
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
train:
  epochs: 2
  lr: 0.01
  lr_half_life: null
  batch_size: null
  weight_decay: 0.0
  patience: 50
  on_device: features
eval:
  ks:
  - 20
  every: 1
  monitor: null
  batch_size: null
device: cpu
backend: auto
seed: 0
data_root: null
data_url: https://raw.githubusercontent.com
run_dir: format-1-table
profile: false
