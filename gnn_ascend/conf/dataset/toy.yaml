# A tiny generated dataset with planted groups, for trying any task in seconds.
defaults:
  - override /dataset_kind@_global_: toy
_target_: gnn_ascend.data.generated.Generated
users: ${oc.select:tuned_dataset.users,100}
items: ${oc.select:tuned_dataset.items,80}
edges: 1300
groups: 4
features: 16
skew: 0.3
valid: 0.1
