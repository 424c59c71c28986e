"""Turn the graphs of PyG and DGL into the tables that the sources read. Neither library is imported."""
