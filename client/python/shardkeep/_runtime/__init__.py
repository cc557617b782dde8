"""Connects this process to the other ranks: process groups, the coordinator, signals and futures.

Start with `calls`, which wraps every function that all ranks call together, and `connection`, which
finds the coordinator.
"""
