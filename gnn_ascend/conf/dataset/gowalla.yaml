defaults:
  - override /dataset_kind@_global_: gowalla
_target_: gnn_ascend.data.public.PublicInteractions
name: gowalla
# The training file lists each user's items in an order that matters: random ones are easier to find than the last.
split: tail
valid: ${oc.select:tuned_dataset.valid,0.0}
verify: true
