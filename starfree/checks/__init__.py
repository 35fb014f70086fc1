"""`starfree check`: `config` turns a file into jobs, `workers` run them, `cache` keeps outcomes, `formats` show them.

Only a worker imports numpy and onnx, so that a run from the cache is quick.
"""
