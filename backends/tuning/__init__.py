"""Finding the launch settings that are fastest for one model, build and machine, and keeping them."""
