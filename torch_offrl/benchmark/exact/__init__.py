"""The collector and the scorer for an instance whose MDP is known, so that scores are exact."""
