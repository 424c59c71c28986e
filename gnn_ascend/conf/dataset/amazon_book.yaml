# Amazon-Book, a public ranking benchmark with a published test split.
_target_: gnn_ascend.data.public.PublicInteractions
name: amazon_book
valid: 0.0
verify: true
