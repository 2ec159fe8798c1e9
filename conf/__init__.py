"""Hydra config groups. They ship inside the package as `torch_offrl.conf`."""
