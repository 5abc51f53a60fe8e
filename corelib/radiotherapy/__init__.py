"""Radiotherapy in memory: breathing motion and dose accumulation."""
