"""Jobs: instance, data, learner and scores put together."""
