"""`stoker batch`. `command.py` has its life on one screen."""
