# @package _global_
# What every node model has. A model's own file has a recipe for each value of model.objective.
recipe: ${recipes.${model.objective}}
model:
  objective: ${oc.select:default_objective,labels}
  residual: ${recipe.residual}
  norm: ${recipe.norm}
  layers: null  # the number of fanouts; or else 8 residual layers (3 in rgcn, in gine and on whole graphs; 2 in your own class); or else 2 plain ones
  fanouts: auto  # the whole graph, unless it is too large
  large_graph_fanouts: null
  dim: ${recipe.dim}
  dropout: ${recipe.dropout}
  input_dropout: ${recipe.input_dropout}
  label_threshold: null
  label_temperature: null
  label_propagation: auto
  propagation_weights: null
  readout: sum+mean
  graph_l2: 0.2
  link_negatives: 5
  link_temperature: 0.2
train:
  epochs: 300
  lr: ${recipe.lr}
  weight_decay: ${recipe.weight_decay}
  patience: ${recipe.patience}
