"""Reports: one self-contained HTML page that an auditor can hand on.

`gather` computes the exhibits as plain data, and `page` lays them out. A report never changes a verdict.
"""
