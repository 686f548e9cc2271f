"""Train the built-in RPN's head: `rpnprep fit`. The example trainer shares the network and the loss."""
