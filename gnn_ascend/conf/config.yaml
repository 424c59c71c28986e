# docs/configuration.md explains every key.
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

train:
  epochs: 20
  lr: 0.01
  lr_half_life: null
  batch_size: null
  weight_decay: 0.0
  patience: null
  on_device: features
  shard: auto

eval:
  ks: [20]
  every: 1
  monitor: null
  batch_size: null

# The trainer writes the run folder itself.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${run_dir}}
    subdir: .
  job:
    chdir: false
