_target_: gnn_ascend.data.public.PublicNodes
name: citeseer
normalise: true
