"""Fitted value iteration. Nothing here can see an MDP."""
