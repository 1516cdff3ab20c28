"""Reports, studies and sweeps."""
