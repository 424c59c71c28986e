# A generated dataset with about the size and the power-law degrees of Gowalla. Multiply the sizes to try larger data.
_target_: gnn_ascend.data.generated.Generated
users: 30000
items: 41000
edges: 1100000
groups: 40
features: 100
skew: 0.5
valid: 0.0
