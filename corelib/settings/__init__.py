"""Frozen, validated settings of every task. Standard library only, so a panel can always load them."""
