model:
  name: lightgcn
  recency: 0.5
  recency_half_life: auto
  trend: 0.2
  trend_half_life: auto
  bias_share: auto
  repeat: auto
  repeat_half_life: auto
  _target_: gnn_ascend.models.lightgcn.LightGCN
  dim: 4
  layers: 3
  include_input: false
  loss: softmax
  temperature: null
  adaptive: 1.0
  group: 512
  popularity: 0.8
  l2: 0.0
  init_std: 0.008
  smoothing: 6
  half: null
  relatives: 2.0
dataset:
  name: interactions
  separator: null
  header: null
  encoding: utf-8-sig
  quoted: true
  decimal: null
  day_first: null
  year_first: null
  missing: null
  time_format: null
  time_unit: null
  _target_: gnn_ascend.data.own_events.OwnEvents
  path: null
  test_path: null
  user: null
  item: null
  rating: null
  time: null
  weight: n
  events: {}
  repeats: false
  split: auto
  cut: null
  train: 0.8
  valid: 0.1
  min_rating: null
  core: 1
  relations: {}
  metapaths: []
train:
  epochs: 2
  lr: 0.004
  lr_half_life: 135.0
  batch_size: null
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
device: auto
backend: auto
seed: 0
data_root: null
data_url: https://raw.githubusercontent.com
run_dir: schema-4-dated
profile: false
tuned:
  conf/tuned/lightgcn/interactions.yaml:
    train.epochs: 200
