"""Networks as the RPN. Each kind is a `model.Model`, and `running.ModelSource` runs any of them."""
