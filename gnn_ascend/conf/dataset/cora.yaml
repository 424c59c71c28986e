_target_: gnn_ascend.data.public.PublicNodes
name: cora
normalise: true
