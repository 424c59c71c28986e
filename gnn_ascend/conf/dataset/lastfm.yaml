# Last.fm, a small public ranking benchmark with a published test split.
_target_: gnn_ascend.data.public.PublicInteractions
name: lastfm
valid: 0.0
verify: true
