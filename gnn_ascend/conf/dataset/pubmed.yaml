_target_: gnn_ascend.data.public.PublicNodes
name: pubmed
normalise: true
