"""The network that scores candidates from their features, its fitting and its calibration."""
