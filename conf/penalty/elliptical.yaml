# beta sqrt(phi' Lambda^-1 phi).
_target_: torch_offrl.Elliptical
