"""What studies, sweeps and the panel share: many replays, run once each and compared."""
