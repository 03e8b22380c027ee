"""Spending a budget to find the fastest candidates."""
