_target_: gnn_ascend.data.public.PublicInteractions
name: lastfm
valid: 0.0
verify: true
