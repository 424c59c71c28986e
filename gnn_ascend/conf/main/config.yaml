# docs/reference/settings.md explains every key.
defaults:
  - _self_
  - model: lightgcn
  # A shipped dataset sets this, also for files that build on it. By it a model picks its defaults from tuned/.
  - optional dataset_kind@_global_: other
  - dataset: toy
  - experiment: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

device: auto
backend: auto
seed: 0
data_root: ${oc.env:GNN_ASCEND_DATA,null}
data_url: ${oc.env:GNN_ASCEND_DATA_URL,https://raw.githubusercontent.com}
run_dir: null
resume: null
profile: false

model:
  name: ${hydra:runtime.choices.model}
dataset:
  name: ${hydra:runtime.choices.dataset}

# The recipe of a model whose YAML has none. A subclass of a shipped model takes that model's instead.
general_train:
  epochs: 20
  lr: 0.01
  lr_half_life: null
  batch_size: null
  weight_decay: 0.0
  patience: null

train:
  epochs: ${general_train.epochs}
  lr: ${general_train.lr}
  lr_half_life: ${general_train.lr_half_life}
  batch_size: ${general_train.batch_size}
  weight_decay: ${general_train.weight_decay}
  patience: ${general_train.patience}
  on_device: features
  shard: auto
  second_fit: restart

eval:
  ks: [20]
  every: 1
  monitor: null
  batch_size: null
  sample: null

hydra:
  # The shipped groups come after any --config-dir, so the user's own file of the same name wins.
  searchpath:
    - pkg://gnn_ascend.conf
  # The trainer writes the run folder itself.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${run_dir}}
    subdir: .
  job:
    chdir: false
