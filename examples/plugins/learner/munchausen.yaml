_target_: my_loss.Munchausen
