"""The layers of object detectors: priors, boxes and regions."""
