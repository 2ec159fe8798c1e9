# Mostly one fixed random action per state.
_target_: torch_offrl.Habit
