# Another program, through files. It needs learner.folder.
_target_: torch_offrl.External
