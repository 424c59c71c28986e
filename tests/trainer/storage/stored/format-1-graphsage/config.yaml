model:
  name: graphsage
  _target_: gnn_ascend.models.graphsage.GraphSAGE
  dim: 4
  layers: 2
  aggregator: mean
  fanouts:
  - 2
  - 2
  inductive: false
  dropout: 0.5
  input_dropout: 0.0
dataset:
  name: toy
  _target_: gnn_ascend.data.generated.Generated
  users: 24
  items: 16
  edges: 150
  groups: 4
  features: 16
  skew: 0.3
  valid: 0.1
train:
  epochs: 2
  lr: 0.003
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
run_dir: format-1-graphsage
profile: false
