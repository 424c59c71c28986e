_target_: gnn_ascend.data.public.PublicInteractions
name: amazon_book
valid: 0.0
verify: true
