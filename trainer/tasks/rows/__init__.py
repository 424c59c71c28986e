"""LightGCN with `train.shard=rows`: a rank's part of the model, its first weights, its steps and its metrics."""
