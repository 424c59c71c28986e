"""Build datasets from the columns that `tables` has read: number the ids, split, and make features and relations."""
