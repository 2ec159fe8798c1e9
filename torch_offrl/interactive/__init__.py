"""Methods that both learn and use the simulator, and so are not offline."""
