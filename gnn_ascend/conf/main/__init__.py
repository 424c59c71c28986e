"""The primary config, apart from its groups, which Hydra then looks for in the user's own folders first."""
