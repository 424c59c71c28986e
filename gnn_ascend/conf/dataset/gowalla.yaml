# Gowalla check-ins, a public ranking benchmark with a published test split.
defaults:
  - override /dataset_kind@_global_: gowalla
_target_: gnn_ascend.data.public.PublicInteractions
name: gowalla
# Validate on the last items that the training file lists for each user: items drawn at random are easier to find.
split: tail
valid: ${oc.select:tuned_dataset.valid,0.0}
verify: true
