"""The commands, and everything that knows Hydra, TensorBoard or matplotlib."""
