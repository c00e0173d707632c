"""Workloads: functions that call kernels, traced into task graphs and run under a schedule."""
