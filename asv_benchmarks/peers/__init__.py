"""The networks of `networks.py` in other libraries. Each is imported only when it is used.

A trainer takes a network, its data as NumPy arrays, and a device: "cpu" or "cuda". It returns a
function that trains for one epoch, waits for the device, and gives the epoch's mean loss.
"""
