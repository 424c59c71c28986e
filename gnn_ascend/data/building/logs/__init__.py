"""Turn a table of interactions into training, validation and test splits, without holding it all in memory.

`events.Splitting.build` runs the steps. `event_partitions` stores the rows by ranges of users, `holdout` chooses what
is held out, and `split_assignment` gives users and items their final indices and assembles the splits.
"""
