"""Radiotherapy in memory: breathing motion, ventilation and dose accumulation."""
