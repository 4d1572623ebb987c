"""The asv suite. asv imports every module here, with only arraynet and scikit-learn installed."""
