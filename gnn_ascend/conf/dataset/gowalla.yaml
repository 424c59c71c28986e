_target_: gnn_ascend.data.public.PublicInteractions
name: gowalla
# The training file lists each user's items in an order that matters: random ones are easier to find than the last.
split: tail
valid: 0.0
verify: true
