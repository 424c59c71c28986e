model:
  name: lightgcn_filtered
  _target_: gnn_ascend.models.lightgcn_filtered.FilteredLightGCN
  dim: 4
  layers: 2
  include_input: false
  loss: softmax
  temperature: null
  adaptive: 1.0
  group: 1024
  popularity: 0.8
  l2: 0.0
  init_std: 0.008
  smoothing: 6
  half: false
  relatives: 2.0
  blend: null
  order: 2
  flatness: 1.5
  rank: null
  alpha: 0.2
  beta: 0.4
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
  lr: 0.002
  lr_half_life: 135.0
  batch_size: 512
  weight_decay: 0.0
  patience: 5
  on_device: features
  shard: auto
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
run_dir: schema-2-filtered
profile: false
