"""Readers that convert files, DataFrames and graph objects to tables of string labels."""
