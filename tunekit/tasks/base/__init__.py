"""What all tasks share: preparing, describing, training, exporting, predicting and evaluating."""
