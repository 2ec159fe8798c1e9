_target_: my_methods.SupportedQ
