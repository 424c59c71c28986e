_target_: gnn_ascend.data.generated.Generated
users: 100
items: 80
edges: 1300
groups: 4
features: 16
skew: 0.3
valid: 0.1
