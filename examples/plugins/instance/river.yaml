_target_: my_methods.River
