# @package _global_
model:
  residual: false
  norm: none
  input_dropout: ${links:null,0.0}
  dim: ${links:128,64}
  aggregator: gcn
  dropout: ${links:0.0,0.8}
train:
  lr: ${links:0.003,0.01}
  weight_decay: ${links:0.0,1.0e-3}
  epochs: 200
