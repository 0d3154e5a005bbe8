"""Active learning: a trial is a labelling campaign, simulated on labelled data."""
