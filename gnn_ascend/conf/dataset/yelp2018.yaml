# Yelp2018, a public ranking benchmark with a published test split.
_target_: gnn_ascend.data.public.PublicInteractions
name: yelp2018
valid: 0.0
verify: true
