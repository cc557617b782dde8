"""Adapters for training frameworks. Each needs its framework, and uses Shardkeep's public API.

Import the module for your framework, such as `shardkeep.integrations.transformers`.
"""
