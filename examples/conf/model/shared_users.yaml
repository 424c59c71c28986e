_target_: shared_users.SharedUsers
power: 2.0
