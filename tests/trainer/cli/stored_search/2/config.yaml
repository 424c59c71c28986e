model:
  name: lightgcn
  _target_: gnn_ascend.models.lightgcn.LightGCN
  dim: 2
  layers: 2
  include_input: false
  loss: softmax
  temperature: 0.2541795083781862
  adaptive: 1.0
  group: 1024
  popularity: 0.7173369518517427
  l2: 0.0
  init_std: 0.008
  smoothing: 6
  half: false
  relatives: 2.0
dataset:
  name: toy
  _target_: gnn_ascend.data.generated.Generated
  users: 12
  items: 12
  edges: 70
  groups: 4
  features: 16
  skew: 0.3
  valid: 0.1
train:
  epochs: 2
  lr: 0.017937179620011748
  lr_half_life: 135.0
  batch_size: 512
  weight_decay: 0.0
  patience: 5
  on_device: features
  shard: auto
eval:
  ks:
  - 3
  every: 1
  monitor: null
  batch_size: null
device: auto
backend: auto
seed: 0
data_root: null
data_url: https://raw.githubusercontent.com
run_dir: s/2
profile: false
