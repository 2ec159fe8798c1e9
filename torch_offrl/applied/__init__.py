"""Learning from a user's own log, where there is no MDP to score against."""
