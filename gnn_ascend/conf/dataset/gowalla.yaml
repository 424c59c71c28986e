_target_: gnn_ascend.data.public.PublicInteractions
name: gowalla
valid: 0.0
verify: true
