model:
  name: herec
  _target_: gnn_ascend.models.herec.HERec
  dim: 4
  walks: 3
  walk_length: 6
  window: 2
  negatives: 2
  walk_epochs: 1
  walk_lr: 0.3
  factors: 2
  fused_dim: 10
  fusion: nonlinear
  alpha: 1.0
  beta: 1.0
  biases: true
  huber: 2.0
  l2_user_bias: 7.0
  l2_item_bias: 4.0
  l2_scale: 25.0
  l2_factors: 1.5
  l2_pairing: 5.0
  l2_fusion: 1.0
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
  lr: 0.03
  lr_half_life: 400.0
  batch_size: null
  weight_decay: 0.0
  patience: 10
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
run_dir: format-1-herec
profile: false
